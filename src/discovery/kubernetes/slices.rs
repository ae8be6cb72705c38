//! Turns a Service's EndpointSlices into targets.

use std::collections::BTreeSet;
use std::net::IpAddr;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};

use crate::balance::Standing;
use crate::config::{BackendAddress, ServicePort};
use crate::discovery::dns::keep_routable;
use crate::discovery::target::Target;

/// Fails if there are endpoints but none has the port, which is a mistake rather than a change.
pub(super) fn targets<'a>(
    slices: impl Iterator<Item = &'a EndpointSlice>,
    wanted: Option<&ServicePort>,
) -> Result<Vec<Target>, String> {
    let mut targets = Vec::new();
    let mut unmatched = None::<BTreeSet<String>>;
    for slice in slices.filter(|slice| !slice.endpoints.is_empty()) {
        let is_tcp = |port: &&EndpointPort| port.protocol.as_deref().is_none_or(|p| p == "TCP");
        let ports: Vec<_> = slice.ports.iter().flatten().filter(is_tcp).collect();
        match choose(&ports, wanted) {
            Some(port) => targets.extend(slice.endpoints.iter().filter_map(|e| target(e, port))),
            None => unmatched.get_or_insert_default().extend(ports.into_iter().map(describe)),
        }
    }
    if let Some(ports) = unmatched.filter(|_| targets.is_empty()) {
        let ports = Vec::from_iter(ports).join(", ");
        return Err(match wanted {
            _ if ports.is_empty() => "it has no TCP port; give `port` a number".into(),
            Some(wanted) => format!("its pods have no port {wanted}, only {ports}"),
            None => format!("its pods have the ports {ports}; choose one with `port`"),
        });
    }
    keep_routable(&mut targets, |target| match target.address {
        BackendAddress::Ip(address) => Some(address.ip()),
        _ => None,
    });
    Ok(targets)
}

/// One name can have another number in each slice.
fn choose(ports: &[&EndpointPort], wanted: Option<&ServicePort>) -> Option<u16> {
    let number = |port: &&EndpointPort| u16::try_from(port.port?).ok();
    match wanted {
        None if ports.len() == 1 => number(&ports[0]),
        None => None,
        Some(ServicePort::Name(name)) => {
            ports.iter().find(|port| port.name.as_ref() == Some(name)).and_then(number)
        }
        Some(&ServicePort::Number(wanted)) => {
            let is_open = |port: &&EndpointPort| number(port).is_none_or(|port| port == wanted);
            (ports.is_empty() || ports.iter().any(is_open)).then_some(wanted)
        }
    }
}

fn describe(port: &EndpointPort) -> String {
    let number = port.port.map_or("any".into(), |number| number.to_string());
    match port.name.as_deref() {
        None | Some("") => number,
        Some(name) => format!("{name:?} ({number})"),
    }
}

fn target(endpoint: &Endpoint, port: u16) -> Option<Target> {
    let host = endpoint.addresses.first()?;
    let address = match host.parse::<IpAddr>() {
        Ok(ip) => BackendAddress::Ip((ip, port).into()),
        Err(_) => BackendAddress::Name { host: host.clone(), port },
    };
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    let standing = if conditions.ready.unwrap_or(true) {
        Standing::Ready
    } else if conditions.serving.unwrap_or(true) && conditions.terminating.unwrap_or(false) {
        Standing::Terminating
    } else {
        Standing::NotReady
    };
    let name = endpoint.target_ref.as_ref().and_then(|pod| pod.name.clone());
    Some(Target { name, standing, ..Target::new(address) })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn slice(ports: Value, endpoints: Value) -> EndpointSlice {
        let slice = json!({ "addressType": "IPv4", "ports": ports, "endpoints": endpoints });
        serde_json::from_value(slice).unwrap()
    }

    fn addresses(slices: &[EndpointSlice], port: Option<&str>) -> Result<Vec<String>, String> {
        let targets = targets(slices.iter(), port.map(|port| port.parse().unwrap()).as_ref())?;
        Ok(targets.iter().map(|target| target.address.to_string()).collect())
    }

    #[test]
    fn conditions_default_as_the_api_says() {
        for (conditions, standing) in [
            (json!(null), Standing::Ready),
            (json!({ "ready": true, "serving": false }), Standing::Ready),
            (json!({ "ready": false }), Standing::NotReady),
            (json!({ "ready": false, "terminating": true }), Standing::Terminating),
            (json!({ "ready": false, "serving": false, "terminating": true }), Standing::NotReady),
        ] {
            let endpoints = json!([{ "addresses": ["192.0.2.1"], "conditions": conditions }]);
            let slices = [slice(json!([{ "port": 80 }]), endpoints)];
            assert_eq!(targets(slices.iter(), None).unwrap()[0].standing, standing, "{conditions}");
        }
    }

    #[test]
    fn the_port_is_chosen_in_each_slice() {
        let ports =
            |http| json!([{ "name": "http", "port": http }, { "name": "admin", "port": 9 }]);
        let slices = [
            slice(ports(80), json!([{ "addresses": ["192.0.2.1", "192.0.2.99"] }])),
            slice(ports(81), json!([{ "addresses": ["192.0.2.2"] }])),
            slice(json!(null), json!(null)),
        ];
        assert_eq!(addresses(&slices, Some("http")).unwrap(), ["192.0.2.1:80", "192.0.2.2:81"]);
        assert_eq!(addresses(&slices, Some("81")).unwrap(), ["192.0.2.2:81"]);
        assert!(addresses(&slices, None).unwrap_err().contains("choose one with `port`"));
        let error = addresses(&slices, Some("web")).unwrap_err();
        assert!(error.contains(r#"no port "web", only "admin" (9), "http" (80)"#), "{error}");
        assert_eq!(addresses(&slices[2..], Some("web")), Ok(Vec::new()));
    }

    #[test]
    fn udp_ports_do_not_count() {
        let ports =
            json!([{ "name": "a", "port": 53, "protocol": "UDP" }, { "name": "b", "port": 54 }]);
        let slices = [slice(ports, json!([{ "addresses": ["192.0.2.1"] }]))];
        assert_eq!(addresses(&slices, None).unwrap(), ["192.0.2.1:54"]);
    }
}
