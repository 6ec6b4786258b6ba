//! A PCIe report as text, and several as a table.

use anyhow::Result;
use pmuscope_events::{Problem, printable};
use pmuscope_pcie::{Address, Aer, Hop, IdleTime, NicReport, Rates, Verdict};
use pmuscope_snapshot::{ABSENT, aligned, at_most, json, percent, short};

use crate::csv::{self, number};
use crate::print::{self, Format};

pub(super) fn one(report: &NicReport, format: &Format) -> Result<()> {
    if format.csv {
        list(std::slice::from_ref(report), format)?;
        return Ok(print::remarks(report.unmeasured.iter().map(|gap| format!("not measured: {gap}")))?);
    }
    Ok(print::line(&if format.json { json(report) } else { text(report) })?)
}

pub(super) fn list(reports: &[NicReport], format: &Format) -> Result<()> {
    let load = |report: &NicReport| report.load.as_ref()?.share();
    if format.json {
        return Ok(print::line(&json(&serde_json::json!({"nics": reports})))?);
    }
    if format.csv {
        let record = |report: &NicReport| {
            let (device, link) = (&report.device, &report.link);
            let names = [number(device.address), device.interfaces.join(" "), number(device.driver.as_ref())];
            let link = [number(link.generation), number(link.lanes), number(link.downgraded), number(device.numa_node)];
            let [rx, tx, drops] = packet_rates(report);
            let rates = [rx, tx, drops, load(report)];
            let verdict = [report.verdict.to_string(), report.confidence.to_string()];
            [names.map(|name| csv::text(&name)).as_slice(), &link, &rates.map(number), &verdict].concat()
        };
        let titles =
            "address,interfaces,driver,gen,lanes,downgraded,numa_node,rx_pps,tx_pps,drops,load,verdict,confidence";
        return Ok(print::csv(print::titled(titles, reports.iter().map(record)))?);
    }
    if reports.is_empty() {
        return Ok(print::line("there is no PCI network controller here")?);
    }
    let line = |report: &NicReport| {
        let (device, [rx, tx, drops]) = (&report.device, packet_rates(report));
        let link = report.link.link().map(|link| format!("{link}{}", downgrade(report)));
        let cells = [
            device.address.map(String::from),
            Some(device.interfaces.join(",")).filter(|names| !names.is_empty()),
            device.driver.clone(),
            if link.is_none() && report.link.absent.is_some() { Some("none".to_owned()) } else { link },
            Some(report.verdict.to_string()),
            device.numa_node.map(|node| node.to_string()),
            rx.map(short),
            tx.map(short),
            drops.map(short),
            load(report).map(percent),
        ];
        cells.map(|cell| printable(cell.as_deref().unwrap_or(ABSENT))).to_vec()
    };
    let lines =
        print::titled("address,interface,driver,link,verdict,numa,rx/s,tx/s,drops/s,load", reports.iter().map(line));
    Ok(print::line(&format!("{}\n\nName one for its evidence, and for why a value is missing.", aligned(&lines, 5)))?)
}

/// The packets received, sent and dropped in a second.
fn packet_rates(report: &NicReport) -> [Option<f64>; 3] {
    report.traffic.as_ref().map_or([None; 3], |traffic| [traffic.rx_pps, traffic.tx_pps, traffic.known_drops()])
}

fn text(report: &NicReport) -> String {
    let facts = facts(report).into_iter().map(|(label, fact)| vec![label.to_owned(), printable(&fact)]);
    let mut lines = Vec::new();
    for (title, items) in sections(report).into_iter().filter(|(_, items)| !items.is_empty()) {
        lines.push(title + ":");
        lines.extend(items.iter().map(|item| format!("  - {}", printable(item))));
    }
    let parts = [printable(&verdict_line(report)), aligned(&Vec::from_iter(facts), 2), lines.join("\n")];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

pub(crate) fn verdict_line(NicReport { verdict, confidence, summary, .. }: &NicReport) -> String {
    match verdict {
        Verdict::Unknown => format!("verdict: unknown: {summary}"),
        _ => format!("verdict: {verdict} ({confidence} confidence): {summary}"),
    }
}

pub(crate) fn sections(report: &NicReport) -> [(String, Vec<String>); 5] {
    let subject = report.verdict.or_pcie();
    [
        (format!("for {subject}"), report.evidence.supporting.clone()),
        (format!("against {subject}"), report.evidence.against.clone()),
        ("not measured".to_owned(), report.unmeasured.iter().map(Problem::one_line).collect()),
        ("notes".to_owned(), report.notes.clone()),
        ("try next".to_owned(), report.next.clone()),
    ]
}

/// Each line's label and text. What is not known has no line, as "not measured" says why.
pub(crate) fn facts(report: &NicReport) -> Vec<(&'static str, String)> {
    let NicReport { device, link: route, counter, socket, .. } = report;
    let physical = device.physical_function.map(|address| format!("a virtual function of {address}"));
    let names = device.interfaces.iter().cloned().chain(device.address.map(String::from)).chain([device.name.clone()]);
    let mut facts = vec![("device", join(names.chain(device.driver.clone()).chain(physical).map(Some)))];
    if let Some(link) = route.link() {
        let assumed = |name: &str| if route.assumed.iter().any(|own| own == name) { " (assumed)" } else { "" };
        let sizes = format!("MPS {}{}, MRRS {}{}", route.mps, assumed("mps"), route.mrrs, assumed("mrrs"));
        facts.push(("link", format!("{link}{}, {:.1} Gb/s each way; {sizes}", downgrade(report), link.gbps())));
    }
    facts.extend(route.absent.as_ref().map(|what| ("link", format!("none: this is {what}"))));
    let hops = route.hops.iter().filter(|hop| hop.from.is_some());
    facts.extend(hops.enumerate().map(|(number, own)| (if number == 0 { "path" } else { "" }, hop(own, report))));
    let cpus = device.local_cpus.as_ref().map(|cpus| format!("CPUs {cpus}"));
    facts.extend(device.numa_node.map(|node| ("numa", join([Some(format!("node {node}")), cpus]))));
    let errors = join(device.aer.iter().map(|(address, aer)| errors(*address, aer)));
    if !device.aer.is_empty() {
        facts.push(("aer", if errors.is_empty() { "no errors".to_owned() } else { errors }));
    }

    if let Some(traffic) = &report.traffic {
        let [rx, tx] = traffic.bytes();
        for (label, pps, size, bytes) in
            [("rx", traffic.rx(), traffic.rx_size, rx), ("tx", traffic.tx(), traffic.tx_size, tx)]
        {
            let size = size.map(|size| format!(" of {size} bytes, {}", gbps(bytes))).unwrap_or_default();
            if pps > 0.0 {
                facts.push((label, format!("{} packets/s{size}", short(pps))));
            }
        }
        let (port, ring, other) = (traffic.port_drops, traffic.ring_drops, traffic.other_drops);
        let kinds = [(port, "at the port"), (ring, "at the rings"), (other, "missed")];
        facts.push(("drops", join(kinds.map(|(rate, place)| Some(format!("{}/s {place}", short(rate?)))))));
        let pauses = [(traffic.pauses, "sent"), (traffic.pauses_received, "received")];
        if pauses.iter().any(|(rate, _)| *rate > Some(0.0)) {
            facts.push(("pause", join(pauses.map(|(rate, way)| Some(format!("{:.0} frames/s {way}", rate?))))));
        }
    }
    facts.extend(report.totals.as_ref().map(|totals| ("totals", totals.describe())));
    let load = |idle: &IdleTime| Some(("CPU load", format!("{} on {}", at_most(idle.load?), idle.thread())));
    facts.extend(report.idle.as_ref().and_then(load));
    facts.extend(report.idle.as_ref().map(|idle| ("idle", format!("{} on {}", percent(idle.share), idle.of))));
    if let Some(load) = &report.load {
        let smallest = load.curve.first().map(|(size, mpps)| ((*size).into(), *mpps));
        let compressed = load.compressed.filter(|share| (0.01..0.99).contains(share));
        let compressed = compressed.map(|share| format!(", {} compressed,", percent(share))).unwrap_or_default();
        if let Some((size, Rates { rx, tx, both })) = load.size.zip(load.mpps).or(smallest) {
            let rates = format!("{rx:.1} Mpps rx, {tx:.1} tx, or {both:.1} each way");
            facts.push(("model", format!("{}{compressed} carries {size}-byte packets at {rates}", load.profile)));
        }
        let by_stack =
            if load.is_lower_bound { "or more, by the root port's bytes" } else { "by the root port's counters" };
        for (flow, by) in [(load.modelled, "by the model"), (load.measured, by_stack)] {
            if let Some([to_host, to_nic]) = flow.map(|flow| [flow.to_host, flow.to_device].map(percent)) {
                facts.push(("load", format!("{to_host} to the host and {to_nic} to the NIC, {by}")));
            }
        }
        if let Some([least, most]) = load.wide_range() {
            facts.push(("range", format!("{} to {} in the busier direction", percent(least), percent(most))));
        }
    }
    if let (Some(instance), Some(die), Some(found)) = (&counter.instance, counter.die, counter.found) {
        let port = counter.port.map_or("all ports".to_owned(), |port| format!("port {port}"));
        facts.push(("counter", format!("{instance}, die {die}, {port}: {found}")));
        let way = |verb: &str, bytes: Option<f64>, count: Option<f64>| {
            let count = count.map(|count| format!(" in {} transactions/s", short(count))).unwrap_or_default();
            Some(format!("{verb} {:.0} MB/s ({}){count}", bytes? / 1e6, gbps(bytes?)))
        };
        let misses = counter.iotlb_misses.map(|misses| format!("{} IOTLB misses/s", short(misses)));
        let wrote = way("wrote", counter.bytes_written, counter.writes);
        facts.push(("", join([wrote, way("read", counter.bytes_read, counter.reads), misses])));
        facts.push(("", join([way("by the free-running counter, wrote", counter.free_running_bytes_written, None)])));
    }
    let misses = [(socket.ddio_write_misses, "writes"), (socket.ddio_read_misses, "reads")];
    let misses = misses.map(|(share, what)| Some(format!("{:.1}% of DDIO {what} miss", share?)));
    let rates =
        [(socket.dma_written, "devices wrote"), (socket.dma_read, "devices read"), (socket.memory, "memory moved")];
    let rates = rates.map(|(rate, what)| Some(format!("{what} {:.0} MB/s", rate?)));
    facts.push(("socket", join(misses.into_iter().chain(rates))));
    facts.retain(|(_, text)| !text.is_empty());
    facts
}

fn hop(hop: &Hop, report: &NicReport) -> String {
    let link = hop.link.map_or("unknown".to_owned(), |link| link.to_string());
    let is_narrowest = report.link.hops.iter().any(|other| other.link != hop.link) && hop.to == report.link.at;
    join([
        Some(format!("{} > {}: {link}", number(hop.from), number(hop.to))),
        if hop.downgraded { hop.capable.map(|capable| format!("downgraded from {capable}")) } else { None },
        if hop.nominal { Some("nominal".to_owned()) } else { None },
        if is_narrowest { Some("the narrowest".to_owned()) } else { None },
    ])
}

fn errors(address: Option<Address>, aer: &Aer) -> Option<String> {
    let counts = [(aer.correctable, "correctable"), (aer.nonfatal, "non-fatal"), (aer.fatal, "fatal")];
    let counts = counts.map(|(count, kind)| Some(format!("{} {kind}", count.filter(|count| *count > 0)?)));
    let all = join(counts.into_iter().chain(aer.status.iter().map(|flag| Some(format!("{flag} is set")))));
    match address {
        _ if all.is_empty() => None,
        Some(address) => Some(format!("{address}: {all}")),
        None => Some(all),
    }
}

fn downgrade(report: &NicReport) -> String {
    match (report.link.downgraded, report.link.capable) {
        (Some(true), Some(capable)) => format!(" (downgraded from {capable})"),
        (Some(true), None) => " (downgraded)".to_owned(),
        _ => String::new(),
    }
}

fn gbps(bytes_per_second: f64) -> String {
    format!("{:.1} Gb/s", bytes_per_second * 8e-9)
}

fn join(parts: impl IntoIterator<Item = Option<String>>) -> String {
    parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}
