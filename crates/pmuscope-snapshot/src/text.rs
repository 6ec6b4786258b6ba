//! Numbers and columns as text, for every table. A number that is not finite is shown as absent.

use unicode_width::UnicodeWidthStr;

pub const ABSENT: &str = "-";
/// A wider table goes on in another below it.
const MAX_WIDTH: usize = 140;

/// Writes a number to two places. A rare event is not rounded to nothing.
pub fn decimal(value: f64) -> String {
    if !value.is_finite() {
        return ABSENT.to_owned();
    }
    if value != 0.0 && value.abs() < 0.01 { format!("{value:.1e}") } else { format!("{value:.2}") }
}

/// Writes a share, which is never rounded to none or to all.
pub fn percent(share: f64) -> String {
    match 100.0 * share {
        percent if !percent.is_finite() => ABSENT.to_owned(),
        percent if percent > 0.0 && percent < 0.1 => "<0.1%".to_owned(),
        percent if percent > 99.9 && percent < 100.0 => ">99.9%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// Writes a share that is an upper bound. Near none and near all it is rounded up, where [`percent`] would write `<` or `>`.
pub fn at_most(share: f64) -> String {
    let rounded = match share {
        share if share > 0.0 && share < 0.001 => 0.001,
        share if share > 0.999 && share < 1.0 => 1.0,
        share => share,
    };
    format!("at most {}", percent(rounded))
}

/// Writes a number to three digits or so.
pub fn short(number: f64) -> String {
    if !number.is_finite() {
        return ABSENT.to_owned();
    }
    match [(1e9, "G"), (1e6, "M"), (1e3, "k")].into_iter().find(|(unit, _)| number >= *unit) {
        Some((unit, suffix)) => format!("{:.*}{suffix}", if number / unit < 100.0 { 2 } else { 1 }, number / unit),
        None if number > 0.0 && number < 0.1 => "<0.1".to_owned(),
        None => format!("{number:.*}", usize::from(number > 0.0 && number < 100.0)),
    }
}

/// Lays lines of cells out in as many tables as it takes to keep them narrow. Each table has the first column.
pub(crate) fn wrapped(lines: &[Vec<String>]) -> String {
    let (widths, mut tables, mut start) = (widths(lines), Vec::new(), 1);
    while start < widths.len() || tables.is_empty() {
        let (mut end, mut width) = (start + 1, widths[0]);
        for (column, own_width) in widths.iter().enumerate().skip(start) {
            width += 2 + own_width;
            // A title such as `/pkt` is about the column before it, so the two stay together.
            if width <= MAX_WIDTH && lines[0].get(column + 1).is_none_or(|next| !next.starts_with('/')) {
                end = column + 1;
            }
        }
        let mut part = Vec::new();
        for line in lines {
            let cells = &line[start..end.min(line.len())];
            if start == 1 || cells.iter().any(|cell| !cell.is_empty()) {
                part.push([&line[..1], cells].concat());
            }
        }
        tables.push(aligned(&part, 1));
        start = end;
    }
    tables.join("\n\n")
}

fn widths(lines: &[Vec<String>]) -> Vec<usize> {
    let width =
        |column| lines.iter().filter_map(|line| line.get(column)).map(|cell: &String| cell.width()).max().unwrap_or(0);
    (0..lines.first().map_or(0, Vec::len)).map(width).collect()
}

/// Lays lines of cells out as one table. The first `left` columns are aligned to the left, and the others to the right.
pub fn aligned(lines: &[Vec<String>], left: usize) -> String {
    let widths = widths(lines);
    let cell = |(column, (cell, width)): (usize, (&String, &usize))| {
        let padding = width - cell.width();
        if column < left { format!("{cell}{:padding$}", "") } else { format!("{:padding$}{cell}", "") }
    };
    let line = |line: &Vec<String>| line.iter().zip(&widths).enumerate().map(cell).collect::<Vec<_>>().join("  ");
    lines.iter().map(|cells| line(cells).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_is_not_finite_is_shown_as_absent() {
        for number in [f64::INFINITY, f64::NEG_INFINITY, f64::NAN] {
            assert_eq!([decimal(number), percent(number), short(number)], ["-"; 3]);
        }
        assert_eq!(percent(f64::MAX), "-");
    }

    #[test]
    fn an_upper_bound_has_no_sign_of_its_own() {
        assert_eq!([0.0002, 0.5, 0.9995].map(at_most), ["at most 0.1%", "at most 50.0%", "at most 100.0%"]);
    }
}
