//! `pmuscope pcie model`: what a link can carry.

use anyhow::Result;
use pmuscope_events::{Problem, printable};
use pmuscope_pcie::{Link, LinkModel, Profile};
use pmuscope_snapshot::{aligned, json, percent};

use super::link_flags::LinkFlags;
use crate::options::BadUsage;
use crate::print::{self, Format};

#[derive(clap::Args)]
#[command(
    after_help = profiles(),
    mut_arg("generation", |flag| flag.required(true)),
    mut_arg("lanes", |flag| flag.required(true)),
    mut_arg("mps", |flag| flag.help("Max Payload Size [default: 256]")),
    mut_arg("mrrs", |flag| flag.help("Max Read Request Size [default: 512]")),
)]
pub(super) struct Args {
    #[command(flatten)]
    link: LinkFlags,
    /// The bytes of a packet that cross the link. The FCS does not, so the smallest Ethernet frame has 60.
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    size: u32,
    /// What else crosses it for each packet.
    #[arg(long, value_name = "NAME|FILE", default_value = "dpdk")]
    profile: String,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(Args { link, size, profile: name, format }: &Args) -> Result<()> {
    let (mps, mrrs) = link.given().sizes();
    let link = link.generation.zip(link.lanes).map(|(generation, lanes)| Link { generation, lanes });
    let link = link.ok_or_else(|| BadUsage(Problem::new("it takes --gen and --lanes")))?;
    let (model, profile) = (LinkModel::new(link, mps, mrrs).map_err(BadUsage)?, Profile::load(name).map_err(BadUsage)?);
    let mpps = model.mpps(&profile, (*size).into());
    let gbps = mpps * f64::from(*size) * 8e-3;
    if format.json {
        return Ok(print::line(&json(&serde_json::json!({
            "link": {"gen": link.generation, "lanes": link.lanes, "mps": mps, "mrrs": mrrs},
            "raw_gbps": link.gbps(), "tlp_gbps": model.tlp_gbps, "profile": name, "size": size, "gbps": gbps, "mpps": mpps,
        })))?);
    }
    let rates = [("rx", mpps.rx, gbps.rx), ("tx", mpps.tx, gbps.tx), ("both", mpps.both, gbps.both)];
    if format.csv {
        let rows = rates.map(|(way, mpps, gbps)| vec![way.to_owned(), mpps.to_string(), gbps.to_string()]);
        return Ok(print::csv(print::titled("direction,mpps,gbps", rows))?);
    }
    let mut lines = Vec::new();
    for (way, mpps, gbps) in rates {
        lines.push(vec![way.to_owned(), format!("{mpps:.2}"), format!("{gbps:.2}"), percent(gbps / link.gbps())]);
    }
    Ok(print::line(&format!(
        "{link}, MPS {mps}, MRRS {mrrs}: {:.1} Gb/s each way, of which {:.1} are left for transactions\n\
         {size}-byte packets, profile {}\n\n{}\n\n`both` is the rate each way, while receiving and sending at once.",
        link.gbps(),
        model.tlp_gbps,
        printable(name),
        aligned(&print::titled(",Mpps,Gb/s,of the link", lines), 1)
    ))?)
}

fn profiles() -> String {
    let lines: Vec<_> =
        Profile::built_in().iter().map(|(name, profile)| vec![format!("  {name}"), profile.summary.clone()]).collect();
    format!("Profiles:\n{}", aligned(&lines, 2))
}
