# The settings of keelson.service: any flag of `keelson up --help`, without its dashes.

# tls-san: [cluster.example.com]
# snapshot-schedule: "0 3 * * *"
