//! What a host tells its enclave of routes, interfaces and neighbours. The enclave checks it like any input.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use weir_engine::{Interface, Neighbour, Network, NextHop, Route, Routes};
use weir_io::ports::MAX_PORTS;
use weir_wire::Prefix;

/// It crosses the boundary as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Chart {
    routes: Vec<ChartedRoute>,
    interfaces: Vec<ChartedInterface>,
    /// Each with its interface and its MAC address.
    neighbours: Vec<(u32, IpAddr, [u8; 6])>,
}

#[derive(Serialize, Deserialize)]
struct ChartedRoute {
    prefix: String,
    mtu: Option<u16>,
    /// Each an interface, a gateway and a weight.
    hops: Vec<(u32, Option<IpAddr>, u16)>,
}

#[derive(Serialize, Deserialize)]
struct ChartedInterface {
    index: u32,
    port: usize,
    mac: [u8; 6],
    mtu: u16,
    tags: Vec<[u8; 4]>,
    addresses: Vec<IpAddr>,
}

/// No IP link carries less.
const LEAST_MTU: u16 = 68;
const MAX_HOPS: usize = 256;

impl Chart {
    pub(super) fn new(
        routes: Vec<(Prefix, Route)>,
        interfaces: &[Interface],
        neighbours: impl Iterator<Item = Neighbour>,
    ) -> Self {
        let routes = routes.into_iter().map(|(prefix, Route { hops, mtu })| ChartedRoute {
            prefix: prefix.to_string(),
            mtu,
            hops: hops
                .iter()
                .take(MAX_HOPS)
                .map(|hop| (hop.interface, hop.gateway.map(Into::into), hop.weight))
                .collect(),
        });
        let interfaces =
            interfaces.iter().cloned().map(|Interface { index, port, mac, mtu, tags, addresses }| {
                ChartedInterface {
                    index,
                    port,
                    mac,
                    mtu,
                    tags,
                    addresses: addresses.into_iter().map(Into::into).collect(),
                }
            });
        let neighbours = neighbours.map(|known| (known.interface, known.address.into(), known.mac));
        Self { routes: routes.collect(), interfaces: interfaces.collect(), neighbours: neighbours.collect() }
    }

    pub(super) fn read(bytes: &[u8]) -> Result<Network> {
        let Self { routes, interfaces, neighbours } = serde_json::from_slice(bytes)?;
        let routes = routes.into_iter().map(|ChartedRoute { prefix, mtu, hops }| {
            ensure!(hops.len() <= MAX_HOPS, "a route has over {MAX_HOPS} next hops");
            let hops = hops.into_iter().map(|(interface, gateway, weight)| NextHop {
                interface,
                gateway: gateway.map(Into::into),
                weight,
            });
            Ok((prefix.parse()?, Route { hops: hops.collect(), mtu: mtu.map(|mtu| mtu.max(LEAST_MTU)) }))
        });
        let interfaces =
            interfaces.into_iter().map(|ChartedInterface { index, port, mac, mtu, tags, addresses }| {
                ensure!(
                    port < MAX_PORTS && tags.len() <= Interface::MAX_TAGS,
                    "interface {index} cannot exist"
                );
                Ok(Interface {
                    index,
                    port,
                    mac,
                    mtu: mtu.max(LEAST_MTU),
                    tags,
                    addresses: addresses.into_iter().map(Into::into).collect(),
                })
            });
        let neighbours = neighbours.into_iter().map(|(interface, address, mac)| Neighbour {
            interface,
            address: address.into(),
            mac,
        });
        let routes = Arc::new(Routes::new(routes.collect::<Result<Vec<_>>>()?));
        Ok(Network::new(routes, &interfaces.collect::<Result<Vec<_>>>()?, neighbours))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chart_that_no_kernel_could_have_is_refused() {
        let sound = r#"{"routes":[{"prefix":"::/0","mtu":null,"hops":[[1,"::1",1]]}],"neighbours":[],
            "interfaces":[{"index":1,"port":0,"mac":[2,0,0,0,0,1],"mtu":1500,"tags":[],"addresses":[]}]}"#;
        assert!(Chart::read(sound.as_bytes()).is_ok());
        let faults = [
            ("\"port\":0", "\"port\":99999999999"),
            ("::/0", "::/200"),
            ("\"tags\":[", "\"tags\":[[0,0,0,0],[0,0,0,0],[0,0,0,0]"),
            ("]}", ""),
        ];
        assert!(
            faults.iter().all(|(part, fault)| Chart::read(sound.replace(part, fault).as_bytes()).is_err())
        );
    }

    #[test]
    fn a_released_chart_is_read_and_sent_as_it_was() {
        let chart = &weir_samples::messages::<Chart>("v1/messages/enclave-chart.jsonl")[0];
        assert_eq!(
            (chart.routes[0].mtu, chart.interfaces[0].port, chart.neighbours.len()),
            (Some(1400), 1, 1)
        );
    }
}
