# The settings of keelson-join.service: any flag of `keelson join --help`, without its dashes.

# server: https://192.0.2.1:6443
# token: what `keelson token create` prints on the server
