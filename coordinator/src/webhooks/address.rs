//! Which addresses a webhook may reach, unless it is the owner's: public ones, over TLS.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

/// Networks that are not on the internet, with the lengths of their prefixes.
const INNER_V4: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    // Azure's way from a machine to its host.
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];

pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !INNER_V4
            .iter()
            .any(|&(network, prefix)| (address.to_bits() ^ u32::from_be_bytes(network)).leading_zeros() >= prefix),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    match address.segments() {
        // NAT64, by which a network with only IPv6 reaches the address in the last four bytes.
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into()),
        // Tunnels, which may lead anywhere, and the ranges for protocols and documentation.
        [0x2001, ..0x200 | 0xdb8, ..] | [0x2002 | 0x3fff, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

/// Why the URL is for the owner alone, as far as its text tells. A name is judged each time that it is resolved.
pub fn inner_reach(url: &Url) -> Option<&'static str> {
    let is_inner = match url.host() {
        Some(Host::Ipv4(address)) => !is_public(address.into()),
        Some(Host::Ipv6(address)) => !is_public(address.into()),
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        None => true,
    };
    let is_plain = url.scheme() != "https";
    is_inner.then_some("names an address that is not public").or(is_plain.then_some("is not https"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_for_anyone(host: &str) -> bool {
        inner_reach(&format!("https://{host}/hook").parse().unwrap()).is_none()
    }

    #[test]
    fn inner_addresses_are_known_in_any_spelling() {
        let inner = "127.0.0.1 127.1 2130706433 0x7f000001 0177.0.0.1 127.0.0.1. %31%32%37.0.0.1 ①②⑦.0.0.1 0 \
             localhost LOCALHOST. a.localhost example.com@10.0.0.1 10.255.255.255 100.64.0.0 100.127.255.255 \
             168.63.129.16 169.254.169.254 172.16.0.0 172.31.255.255 192.0.0.192 192.168.1.1 198.19.0.1 224.0.0.1 \
             255.255.255.255 [::] [::1] [::127.0.0.1] [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::ffff:0:10.0.0.1] \
             [64:ff9b::10.0.0.1] [64:ff9b:1::1] [2001::1] [2001:db8::1] [2002:7f00:1::] [fc00::1] [fd00:ec2::254] \
             [fe80::1] [fec0::1] [ff02::1]";
        inner.split(' ').for_each(|host| assert!(!is_for_anyone(host), "{host}"));
    }

    #[test]
    fn public_addresses_are_for_anyone_over_tls() {
        let public = "example.com localhost.example.com 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 \
             172.15.255.255 172.32.0.0 223.255.255.255 [::ffff:11.0.0.1] [64:ff9b::11.0.0.1] [2001:200::1] [2a00::1]";
        public.split(' ').for_each(|host| assert!(is_for_anyone(host), "{host}"));
        assert_eq!(inner_reach(&"http://example.com".parse().unwrap()), Some("is not https"));
    }
}
