//! `ipaddr` and its kin from the collection ansible.utils. As there, what is no address gives false.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use minijinja::Value;

use super::call::{Call, Entry};
use crate::render::budget::{self, Outcome, invalid};
use crate::render::value;

pub(super) const FILTERS: &[Entry] =
    &[("ipaddr", filter), ("ipv4", filter), ("ipv6", filter), ("ipwrap", wrap), ("ipmath", add), ("nthhost", nth_host)];

/// The ranges that IANA lists as not reachable from the whole internet.
const PRIVATE: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
    192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 ::/127 ::ffff:0:0/96 \
    64:ff9b:1::/48 100::/64 2001::/23 2001:db8::/32 fc00::/7 fe80::/10";

struct Address {
    net: IpNet,
    /// It was written with a prefix or a netmask.
    has_prefix: bool,
}

fn parse(text: &str) -> Option<Address> {
    let (address, prefix) = text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let numbered =
        |number: u128| u32::try_from(number).map_or(Ipv6Addr::from(number).into(), |v4| Ipv4Addr::from(v4).into());
    let address: IpAddr = address.parse().ok().or_else(|| address.parse().ok().map(numbered))?;
    let net = match prefix.map(|prefix| (prefix.parse(), prefix.parse())) {
        None => IpNet::from(address),
        Some((Ok(length), _)) => IpNet::new(address, length).ok()?,
        Some((_, netmask)) => IpNet::with_netmask(address, netmask.ok()?).ok()?,
    };
    Some(Address { net, has_prefix: prefix.is_some() })
}

fn address_in(value: &Value) -> Option<Address> {
    parse(&value::text(value).filter(|_| value.is_true())?)
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn offset(address: IpAddr, by: i128) -> Option<IpAddr> {
    let number = number(address).checked_add_signed(by)?;
    Some(if address.is_ipv4() {
        Ipv4Addr::from(u32::try_from(number).ok()?).into()
    } else {
        Ipv6Addr::from(number).into()
    })
}

fn is_in(address: IpAddr, ranges: &str) -> bool {
    ranges.split(' ').any(|range| range.parse::<IpNet>().is_ok_and(|range| range.contains(&address)))
}

impl Address {
    /// A negative position counts from the end of the network.
    fn nth(&self, position: i128) -> Option<IpAddr> {
        let found = if position < 0 {
            offset(self.net.broadcast(), position + 1)
        } else {
            offset(self.net.network(), position)
        };
        found.filter(|found| self.net.contains(found))
    }

    fn written(&self) -> String {
        if self.has_prefix { self.net.to_string() } else { self.net.addr().to_string() }
    }

    fn wrapped(&self) -> String {
        let prefix = if self.has_prefix { format!("/{}", self.net.prefix_len()) } else { String::new() };
        format!("[{}]{prefix}", self.net.addr())
    }

    /// `given` is the value as it was written. Null is the answer where the query does not apply.
    fn query(&self, query: &str, given: &Value) -> Outcome {
        let net = self.net;
        let address = net.addr();
        let host_bits = net.max_prefix_len() - net.prefix_len();
        let is_first = address == net.network();
        let is_host = !is_first || host_bits == 0 || (host_bits == 1 && address.is_ipv4());
        let size = || 1u128.checked_shl(host_bits.into()).ok_or_else(|| invalid("the network is too large to count"));
        let given_if = |holds: bool| Value::from(holds.then(|| given.clone()));
        let text_if = |holds: bool, text: &dyn ToString| Value::from(holds.then(|| text.to_string()));
        // A network of two addresses has none to spare for itself and for broadcasts.
        let spare = i128::from(host_bits > 1);
        let usable = |position| match self.has_prefix {
            true => Ok(self.nth(position).filter(|_| host_bits > 0).map(|found| found.to_string())),
            false => Err(invalid(format!("`{query}` takes a network, with its prefix"))),
        };
        Ok(match query {
            "" => self.written().into(),
            "bool" => true.into(),
            "address" | "ip" => text_if(is_host || address.is_ipv6(), &address),
            "host" => text_if(is_host, &net),
            "address/prefix" | "host/prefix" | "gateway" => {
                match host_bits > 1 && (is_first || address == net.broadcast()) {
                    true => false.into(),
                    false => net.to_string().into(),
                }
            }
            "cidr" => net.to_string().into(),
            "net" => text_if(is_first && host_bits > 0, &net),
            "subnet" | "network/prefix" => net.trunc().to_string().into(),
            "network" | "network_id" => net.network().to_string().into(),
            "netmask" => net.netmask().to_string().into(),
            "hostmask" | "wildcard" => net.hostmask().to_string().into(),
            "network_netmask" => format!("{} {}", net.network(), net.netmask()).into(),
            "broadcast" => text_if(host_bits > 1, &net.broadcast()),
            "prefix" => net.prefix_len().into(),
            "size" => size()?.into(),
            "size_usable" => if host_bits == 0 { 0 } else { size()? - 2 * spare as u128 }.into(),
            "first_usable" => usable(spare)?.into(),
            "last_usable" => usable(-1 - spare)?.into(),
            "range_usable" => {
                usable(spare)?.zip(usable(-1 - spare)?).map(|(first, last)| format!("{first}-{last}")).into()
            }
            "version" => if address.is_ipv4() { 4 } else { 6 }.into(),
            "type" => if is_first && host_bits > 0 { "network" } else { "address" }.into(),
            "int" if self.has_prefix => format!("{}/{}", number(address), net.prefix_len()).into(),
            "int" => number(address).into(),
            "revdns" => reverse_name(address).into(),
            "wrap" if address.is_ipv6() => self.wrapped().into(),
            "wrap" => given.clone(),
            "private" => given_if(is_in(address, PRIVATE)),
            "public" => given_if(!is_in(address, PRIVATE) && !address.is_multicast()),
            "loopback" | "lo" => given_if(address.is_loopback()),
            "link-local" => given_if(is_in(address, "169.254.0.0/16 fe80::/10")),
            "multicast" => given_if(address.is_multicast()),
            "unicast" => given_if(!address.is_multicast()),
            _ if query.parse::<i128>().is_ok() && host_bits == 0 => self.written().into(),
            _ if let Ok(position) = query.parse() => {
                self.nth(position).map_or(false.into(), |found| format!("{found}/{}", net.prefix_len()).into())
            }
            _ if let Some(range) = parse(query) => given_if(range.net.contains(&net.trunc())),
            _ => return Err(invalid(format!("`ipaddr` has no query {query:?}"))),
        })
    }
}

fn reverse_name(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => format!("{}.in-addr.arpa.", Ipv4Addr::from(address.to_bits().swap_bytes())),
        IpAddr::V6(address) => {
            format!("{:032x}", address.to_bits()).chars().rev().flat_map(|digit| [digit, '.']).collect::<String>()
                + "ip6.arpa."
        }
    }
}

/// Of a list, it keeps the answers that are true.
fn filter(call: &mut Call) -> Outcome {
    let query = call.take(["query"])?[0].text_or("")?;
    let answer = |given: &Value| {
        budget::read(1024 + query.len())?;
        let is_wanted = |found: &Address| call.name == "ipaddr" || found.net.addr().is_ipv4() == (call.name == "ipv4");
        address_in(given).filter(is_wanted).map_or(Ok(false.into()), |found| found.query(&query, given))
    };
    if !value::is_list(&call.value) {
        return answer(&call.value);
    }
    value::items(&call.value)
        .map(|item| answer(&item))
        .filter(|answer| answer.as_ref().map_or(true, Value::is_true))
        .collect()
}

fn wrap(call: &mut Call) -> Outcome {
    call.take([])?;
    let wrapped = |given: Value| match address_in(&given) {
        Some(found) if found.net.addr().is_ipv6() => Value::from(found.wrapped()),
        _ => given,
    };
    Ok(if value::is_list(&call.value) {
        value::items(&call.value).map(wrapped).collect()
    } else {
        wrapped(call.value.clone())
    })
}

fn add(call: &mut Call) -> Outcome {
    let amount = call.take(["amount"])?[0].int()?;
    let found = address_in(&call.value).and_then(|found| offset(found.net.addr(), amount.into()));
    found.map(|found| Value::from(found.to_string())).ok_or_else(|| invalid("`ipmath` gives no address for this"))
}

fn nth_host(call: &mut Call) -> Outcome {
    let position = call.take(["query"])?[0].float()? as i128;
    let found = address_in(&call.value).and_then(|found| found.nth(position));
    Ok(found.map_or(false.into(), |found| found.to_string().into()))
}
