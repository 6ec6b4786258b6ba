//! Config space and lspci's text. lspci itself is the judge of both.

use std::fs;
use std::path::Path;
use std::process::Command;

use pmuscope_lab::needs::program;
use serde_json::{Value, json};

use crate::fixture::Pci;
use crate::support::*;
use crate::{outside_data, pick};

/// Compares each endpoint of a dump, and returns how many there were.
fn assert_agrees_with_lspci(host: &Host, lspci: &Path, dump: &Path) -> usize {
    let decoded = Outcome::of(Command::new(lspci).arg("-F").arg(dump).args(["-vv", "-D"])).success();
    let is_hex = |line: &&str| !line.starts_with(char::is_whitespace);
    fs::write(
        host.path("hex"),
        fs::read_to_string(dump).unwrap().lines().filter(is_hex).collect::<Vec<_>>().join("\n"),
    )
    .unwrap();
    fs::write(host.path("text"), &decoded).unwrap();
    let endpoints = decoded.split("\n\n").filter(|text| text.contains("Endpoint"));
    let compare = |text: &str| {
        let between = |start: &str, end: &str| text.split_once(start).unwrap().1.split_once(end).unwrap().0;
        let numbers = |text: &str| {
            Vec::from_iter(text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse::<u64>().ok()))
        };
        let status = between("LnkSta:", "\n");
        let generation =
            ["2.5", "5", "8", "16", "32"].iter().position(|speed| status.contains(&format!("Speed {speed}GT")));
        let lanes = generation.and(numbers(status).pop());
        let sizes = numbers(text.lines().find(|line| line.contains("MaxReadReq")).unwrap());
        // Later releases of lspci continue these registers on further lines, up to the label of their masks.
        let mut errors = Vec::new();
        if text.contains("UESta:") {
            for register in [between("UESta:", "UEMsk:"), between("CESta:", "CEMsk:")] {
                errors.extend(register.split_whitespace().filter_map(|flag| flag.strip_suffix('+')));
            }
        }
        let expected = json!([
            generation.map(|at| at + 1),
            lanes,
            sizes[0],
            sizes[1],
            generation.map(|_| status.contains("downgraded"))
        ]);
        for file in ["hex", "text"] {
            let report = host.json(&format!("pcie --lspci {file} {}", &text[..12]));
            assert_eq!(pick(&report["link"], "gen lanes mps mrrs downgraded"), expected, "{file}: {text}");
            let own =
                report["device"]["aer"].as_array().unwrap().last().map_or(json!([]), |aer| aer[1]["status"].clone());
            assert_eq!(own, json!(errors), "{file}: {text}");
        }
    };
    endpoints.map(compare).count()
}

#[test]
fn real_dumps_are_decoded_as_lspci_does() {
    let (host, Some((dir, lspci))) = (Host::new(), outside_data("pciutils").zip(program("lspci"))) else { return };
    let compared =
        fs::read_dir(&dir).unwrap().map(|file| assert_agrees_with_lspci(&host, &lspci, &file.unwrap().path()));
    assert_eq!(compared.sum::<usize>(), 4);
    let report = |file: &str| host.json(&format!("pcie --lspci {}", dir.join(file).display()));
    assert_eq!(report("cap-aer-root")["device"]["path"], json!(["0000:00:02.0", "0000:03:00.0"]));
    assert_mentions(&report("cap-ea-1")["unmeasured"], &["width 0"]);
    assert_mentions(&report("cap-phy32")["evidence"]["for"], &["can do Gen5 x2 and gets Gen4 x2"]);
}

#[test]
fn a_whole_real_hosts_listing_has_a_line_per_nic() {
    let (host, Some(file)) = (Host::new(), outside_data("pcie-bench/broadwell-lspci.txt")) else { return };
    let nics = host.json(&format!("pcie --lspci {}", file.display()))["nics"].clone();
    assert_eq!(nics.as_array().unwrap().len(), 3);
    assert_eq!(pick(&nics[2]["link"], "gen lanes mps downgraded"), json!([3, 8, 256, false]));
}

#[test]
fn random_dumps_are_decoded_as_lspci_does() {
    let (host, Some(lspci)) = (Host::new(), program("lspci")) else { return };
    let mut random = fastrand::Rng::with_seed(1);
    let mut nic = |bus: u8| {
        let capable = [random.u8(1..=5), 1 << random.u8(0..=4)];
        let link = [random.u8(1..=capable[0]), (capable[1] >> random.u8(0..2)).max(1)];
        let errors = [random.u32(..) & random.u32(..) & 0x003f_f030, random.u32(..) & 0x31c1];
        Pci { sizes: [random.u8(0..=5), random.u8(0..=5)], errors, ..Pci::nic(link).of(capable) }
            .dump(&format!("{bus:02x}:00.0"), 4096)
    };
    fs::write(host.path("dump"), (1..=24).map(&mut nic).collect::<String>()).unwrap();
    assert_eq!(assert_agrees_with_lspci(&host, &lspci, &host.path("dump")), 24);
}

fn of_text(text: &str, args: &str) -> Value {
    let host = Host::new();
    fs::write(host.path("lspci"), text).unwrap();
    host.json(&format!("pcie --lspci lspci {args}"))
}

#[test]
fn a_link_that_cannot_be_read_has_its_cause() {
    let nic = Pci::nic([3, 16]);
    for (text, cause) in [
        (nic.dump("01:00.0", 64), "first 64 bytes"),
        ("01:00.0 Ethernet controller: Acme\n\tCapabilities: <access denied>".to_owned(), "first 64 bytes"),
        ("01:00.0 Ethernet controller: Acme".to_owned(), "no LnkSta"),
        (Pci::nic([3, 0]).dump("01:00.0", 256), "width 0 or an unknown speed"),
        (
            Pci::port([1, 1]).dump("00:02.0", 256) + &Pci::nic([0, 0]).of([3, 16]).dump("01:00.0", 256),
            "a virtual function",
        ),
        (Pci::nic([0, 8]).dump("01:00.0", 256), "width 0 or an unknown speed"),
        (Pci { kind: 9, ..Pci::nic([0, 0]) }.dump("00:1f.6", 256), "integrated in the root complex"),
        (
            Pci { id: [0x8086, 0x15ac], ..Pci::nic([1, 1]) }.dump("01:00.0", 256),
            "integrated device, whose Gen1 x1 is nominal",
        ),
        (Pci { id: [0x1af4, 0x1041], ..nic }.dump("01:00.0", 256), "virtual device"),
    ] {
        let report = of_text(&text, "");
        assert_eq!(pick(&report["link"], "gen lanes downgraded"), json!([null, null, null]), "{cause}");
        assert_mentions(&report["unmeasured"], &[cause]);
        assert_eq!(pick(&of_text(&text, "--gen 4 --lanes 8")["link"], "gen lanes"), json!([4, 8]));
    }
}

#[test]
fn a_few_lines_from_grep_are_enough_and_a_folded_mail_is_as_good_as_the_original() {
    let lines = "LnkCap:\tPort #0, Speed 16GT/s, Width x16, ASPM not supported\n\
        LnkSta:\tSpeed 8GT/s (downgraded), Width x8 (downgraded)\n\t\tMaxPayload 128 bytes, MaxReadReq 4096 bytes\n";
    let clean = of_text(lines, "");
    assert_eq!(pick(&clean["link"], "gen lanes mps mrrs downgraded"), json!([3, 8, 128, 4096, true]));
    let folded = lines.replace(", ", ",\n").replace('\t', "\u{a0} ").replace('\n', "\r\n> > \r\n> > ");
    assert_eq!(of_text(&format!("$ sudo lspci -vv -s 3b:00.0 | grep -E 'Lnk|Max'\r\n> > {folded}"), ""), clean);
}

#[test]
fn text_that_is_not_of_one_device_is_refused() {
    let (host, dump) = (Host::new(), Pci::nic([3, 8]).dump("01:00.0", 256));
    let with_hole: Vec<&str> = dump.lines().filter(|line| !line.starts_with("40:")).collect();
    for (text, args, part) in [
        ("NIC statistics:\n rx_packets: 1", "", "no PCI device"),
        ("LnkSta: Speed 8GT/s, Width x8\nLnkSta: Speed 8GT/s, Width x4", "", "more than one LnkSta"),
        (&with_hole.join("\n"), "", "line 6: the dump goes on at 0x50"),
        (&dump, "02:00.0", "use 0000:01:00.0"),
    ] {
        fs::write(host.path("lspci"), text).unwrap();
        host.run(&format!("pcie --lspci lspci {args}")).assert_fails(1, &[part]);
    }
}
