//! A PCIe result: its verdict, and the link's ceiling with the measured point.

use maud::{Markup, html};
use pmuscope_events::printable;
use pmuscope_pcie::{Load, Rates, Report};

use super::chart::{self, Axis, Series, legend};
use super::list;
use crate::pcie::{facts, sections, verdict_line};

const WAYS: [&str; 3] = ["receiving", "sending", "both, each way"];

pub(super) fn section(file: &str, report: &Report) -> Markup {
    html! {
        section {
            h2 { "PCIe of " (printable(&report.title())) " " small { (file) } }
            p.verdict { (printable(&verdict_line(report))) }
            @if let Some(load) = &report.load { (ceiling(report, load)) }
            table.facts { @for (label, fact) in facts(report) { tr { th { (label) } td { (printable(&fact)) } } } }
            @for (title, items) in sections(report) { (list(&title, &items)) }
        }
    }
}

fn ceiling(report: &Report, load: &Load) -> Markup {
    let measured = report.traffic.as_ref().zip(load.size).map(|(traffic, size)| {
        let (way, pps) =
            if traffic.rx_pps >= traffic.tx_pps { ("received", traffic.rx_pps) } else { ("sent", traffic.tx_pps) };
        (way, size, pps / 1e6)
    });
    let mut curve: Vec<(f64, Rates)> = load.curve.iter().map(|(size, mpps)| ((*size).into(), *mpps)).collect();
    curve.extend(load.size.zip(load.mpps));
    curve.sort_by(|a, b| a.0.total_cmp(&b.0));
    let sizes = Axis::log(2.0, curve.iter().map(|(size, _)| *size));
    let figure = |unit: &str, from_mpps: fn(f64, f64) -> f64| {
        let series = |(colour, name): (usize, &str)| {
            let points =
                curve.iter().map(|(size, mpps)| [*size, from_mpps(*size, [mpps.rx, mpps.tx, mpps.both][colour])]);
            Series { name: name.to_owned(), colour, points: points.collect() }
        };
        let mark = measured.map(|(way, size, mpps)| {
            ([size, from_mpps(size, mpps)], format!("{way} {:.1} {unit}", from_mpps(size, mpps)))
        });
        let mark = mark.as_ref().map(|(point, label)| (*point, label.as_str()));
        chart::lines(
            unit,
            ("packet size in bytes", &sizes),
            &Vec::from_iter(WAYS.into_iter().enumerate().map(series)),
            mark,
        )
    };
    html! {
        h3 { "What the link can carry, by the model (" (printable(&load.profile)) ")" }
        (legend(WAYS.into_iter().zip(0..)))
        div.charts { (figure("Mpps", |_, mpps| mpps)) (figure("Gb/s", |size, mpps| mpps * size * 8e-3)) }
    }
}
