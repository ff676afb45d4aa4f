use std::io;

use ipnet::IpNet;
use keelson_api::addresses::Family;

/// Each message is complete: it holds the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "cannot manage the pod network without root (CAP_NET_ADMIN and CAP_SYS_ADMIN); \
         run with sudo, or leave `node` out of --roles"
    )]
    NotRoot,
    #[error("cannot find the `nft` program, which Services need; install the nftables package and put it on PATH")]
    NftMissing,
    #[error("the kernel has no {feature}; run `modprobe -a {modules}`, or boot a kernel that has these modules")]
    KernelFeature { feature: &'static str, modules: &'static str },
    #[error(
        "nftables refused Keelson's rules: {0}; they need nft 1.0.6 or later and a kernel with nf_tables NAT \
         (`modprobe -a nf_tables nft_chain_nat nft_nat nft_masq nft_ct nft_numgen nft_reject_ipv4`)"
    )]
    NftRefused(String),
    #[error(
        "cannot give pod {pod} an address: {cidr} on node {node} is full; \
         move pods elsewhere or re-register the node with a larger pod CIDR"
    )]
    PodCidrFull { pod: String, node: String, cidr: IpNet },
    #[error("this host has no {0} address for the node to use; give an interface one, or pass --node-ip")]
    NoNodeAddress(Family),
    #[error("{0}")]
    Config(String),
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: io::Error },
    #[error("a change to the network was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}

pub(crate) trait Context<T> {
    /// Says what was being done, in words that follow "cannot".
    fn doing(self, action: impl ToString) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|cause| Error::System { action: action.to_string(), cause: cause.into() })
    }
}

/// Treats one error number as success, for removing what may already be gone.
pub(crate) fn allow<T>(errno: rustix::io::Errno, result: io::Result<T>) -> io::Result<()> {
    match result {
        Err(error) if error.raw_os_error() != Some(errno.raw_os_error()) => Err(error),
        _ => Ok(()),
    }
}
