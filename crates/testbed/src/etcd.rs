//! Debian's etcd, which demands TLS and a certificate of its clients.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::debian_package;

/// The certificates and the command lines of a cluster. The caller runs the members where it wants them.
pub struct EtcdCluster {
    addresses: Vec<Ipv4Addr>,
    folder: TempDir,
}

impl EtcdCluster {
    /// Call it before entering a host.
    pub fn fetch() -> PathBuf {
        debian_package("etcd-server").join("usr/bin/etcd")
    }

    pub fn new(addresses: &[Ipv4Addr]) -> Self {
        let folder = TempDir::new().expect("a folder for etcd");
        let write = |name: &str, pem: String| std::fs::write(folder.path().join(name), pem).expect("write a PEM file");
        let (key, mut own) = (|| KeyPair::generate().expect("a key"), CertificateParams::default());
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        own.distinguished_name.push(DnType::CommonName, "etcd's authority");
        let authority = CertifiedIssuer::self_signed(own, key()).expect("an authority");
        write("ca.pem", authority.pem());
        let (names, key): (Vec<_>, _) = (addresses.iter().map(Ipv4Addr::to_string).collect(), key());
        let certificate = CertificateParams::new(names).and_then(|own| own.signed_by(&key, &authority));
        write("certificate.pem", certificate.expect("a certificate").pem());
        write("key.pem", key.serialize_pem());
        Self { addresses: addresses.into(), folder }
    }

    /// The authority, and a certificate and key that serve members and clients alike.
    pub fn files(&self) -> [PathBuf; 3] {
        ["ca.pem", "certificate.pem", "key.pem"].map(|name| self.folder.path().join(name))
    }

    pub fn urls(&self) -> Vec<String> {
        self.addresses.iter().map(|address| format!("https://{address}:2379")).collect()
    }

    /// The program and its arguments.
    pub fn member(&self, address: Ipv4Addr) -> Vec<String> {
        let text = |path: &Path| path.display().to_string();
        let [authority, certificate, key] = self.files().map(|path| text(&path));
        let peers: Vec<_> = self.addresses.iter().map(|own| format!("{own}=http://{own}:2380")).collect();
        let flags = format!(
            "--name={address} --data-dir={}/{address} --initial-cluster={} --pre-vote --logger=zap --log-level=error
            --listen-peer-urls=http://{address}:2380 --initial-advertise-peer-urls=http://{address}:2380
            --listen-client-urls=https://{address}:2379 --advertise-client-urls=https://{address}:2379
            --client-cert-auth --trusted-ca-file={authority} --cert-file={certificate} --key-file={key}",
            text(self.folder.path()),
            peers.join(",")
        );
        [text(&Self::fetch())].into_iter().chain(flags.split_whitespace().map(String::from)).collect()
    }
}
