//! The screen: the application, its threads, its nodes, a sparkline, its notes and the keys. It fits 80 by 24.

use indexmap::IndexSet;
use pmuscope_events::printable;
use pmuscope_segment::segment_dir;
use pmuscope_snapshot::{ABSENT, Note, Row as ThreadRow, Snapshot, State, Usage, Value, percent, short};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, RenderDirection, Row, Sparkline, Table, TableState, Wrap};

use super::keys::HELP;
use super::resources;
use super::screen::{Prompt, Top};
use super::sheet::{Sheet, SheetLine, seconds};
use crate::print;

const MAX_NAME_WIDTH: u16 = 24;
const GAP: u16 = 2;

impl Top {
    pub(super) fn draw(&self, frame: &mut Frame<'_>) {
        let Some(interval) = self.interval() else {
            let dir = print::shown(segment_dir());
            let waiting = format!("waiting for an application in {dir}; q quits");
            let text = self.message().unwrap_or(&waiting);
            return frame.render_widget(Paragraph::new(text).wrap(Wrap { trim: true }), frame.area());
        };
        let height = frame.area().height;
        let threads = (all_threads(interval).count() as u16).min(height / 6);
        let resource_lines = resources::lines(interval);
        let trend = if self.shows_notes { 0 } else { (height / 6).min(8) };
        let remarks =
            if self.prompt.is_some() || self.message().is_some() || !said_of(interval).is_empty() { 2 } else { 0 };
        let [title, threads, resources, _, nodes, trend, remarks, keys] = Layout::vertical([
            Constraint::Length(1),
            Constraint::Length(threads),
            Constraint::Length(resource_lines.len() as u16),
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(trend),
            Constraint::Length(remarks),
            Constraint::Length(1),
        ])
        .areas(frame.area());

        frame.render_widget(self.title(interval), title);
        draw_threads(frame, threads, interval);
        frame.render_widget(Paragraph::new(resource_lines), resources);
        if self.shows_notes {
            let notes: Vec<Line<'_>> = said_of(interval).into_iter().map(Line::from).collect();
            let notes = if notes.is_empty() { vec!["there are no notes".into()] } else { notes };
            frame.render_widget(Paragraph::new(notes).wrap(Wrap { trim: true }), nodes);
        } else if let Some(functions) = &self.functions {
            frame.render_widget(Paragraph::new(functions.text.as_str()), nodes.union(trend));
        } else {
            draw_nodes(frame, nodes, &self.sheet);
            draw_trend(frame, trend, &self.sheet);
        }
        frame.render_widget(self.remarks(interval, remarks.width.into()), remarks);
        let help = HELP.into_iter().flat_map(|(key, action)| {
            let action = if key == "s" && !interval.counting { "start" } else { action };
            [key.bold().cyan(), format!(" {action} ").into()]
        });
        frame.render_widget(Line::from_iter(help), keys);
    }

    fn title(&self, interval: &Snapshot) -> Line<'static> {
        let state = match interval.state.unwrap_or(State::Running) {
            State::Running if interval.counting => "running".green(),
            State::Running => "not counting".yellow(),
            state => state.name().red().bold(),
        };
        let span = match interval.state {
            Some(State::Crashed | State::Ended) => "last totals".to_owned(),
            _ => format!("{:.1} s", interval.seconds),
        };
        let sampling = match interval.threads.iter().map(|thread| thread.sample).max() {
            Some(sample @ 2..) => format!("  1 in {sample}"),
            _ => String::new(),
        };
        let missing = match interval.missing_threads {
            0 => String::new(),
            count => format!("  lacks {count} threads"),
        };
        if let Some(path) = &interval.xdp {
            let interfaces = Vec::from_iter(path.interfaces.iter().map(|own| own.interface.as_str())).join(", ");
            let view = if self.sheet.per_thread { "each CPU's part" } else { "summed" };
            return Line::from_iter(["xdp".bold(), format!(" on {}  {span}  {view}", printable(&interfaces)).into()]);
        }
        let what = interval.bundle.as_deref().unwrap_or("events");
        let view = if self.sheet.per_thread { "per thread" } else { "summed" };
        let rest = format!("  {}  epoch {}  {span}  {view}{sampling}", printable(what), interval.epoch);
        Line::from_iter([
            printable(&interval.app).bold(),
            format!(" pid {}  ", interval.pid).into(),
            state,
            missing.red().bold(),
            rest.into(),
        ])
    }

    fn remarks(&self, interval: &Snapshot, width: usize) -> Paragraph<'static> {
        if let Some(Prompt { is_bundle, text, choices }) = &self.prompt {
            let (label, hint) = match is_bundle {
                true => ("bundle: ", format!("a name or a file, or ↑↓ for {} bundles", choices.len())),
                false => ("events: ", "such as ticks,cycles,cache-misses".to_owned()),
            };
            let typed = Line::from_iter([label.bold(), printable(text).into(), " ".reversed()]);
            return Paragraph::new(vec![typed, format!("Enter starts, Esc cancels: {hint}").dim().into()]);
        }
        if let Some(message) = self.message() {
            return Paragraph::new(message.replace("\n  ", "; ")).wrap(Wrap { trim: true }).bold();
        }
        // The first two notes get a line each, and `n` shows them whole.
        let cut = |remark: String| match remark {
            text if text.chars().count() > width => text.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
            text => text,
        };
        let shown = if self.shows_notes { Vec::new() } else { said_of(interval) };
        Paragraph::new(shown.into_iter().map(|note| cut(note).into()).collect::<Vec<_>>()).yellow()
    }
}

/// The bottleneck comes first, then the notes and the hints, and last why some figures are absent.
fn said_of(interval: &Snapshot) -> Vec<String> {
    let (mut hints, notes) = (interval.advice(), interval.notes.iter().map(Note::to_string));
    let bottlenecks = hints.split_off(hints.len() - interval.bottlenecks.len());
    let mut absent = IndexSet::new();
    for problem in all_threads(interval).filter_map(ThreadRow::why_waiting_is_unknown) {
        absent.insert(format!("busy absent: {}", problem.one_line()));
    }
    for row in &interval.resources {
        if let Some(problem) = row.counts.events.values().iter().find_map(Value::problem) {
            absent.insert(format!("absent: {}", problem.one_line()));
        }
    }
    bottlenecks.into_iter().chain(notes).chain(hints).chain(absent).collect()
}

fn all_threads(interval: &Snapshot) -> impl Iterator<Item = &ThreadRow> {
    interval.thread_rows().chain(interval.unhooked_rows())
}

/// Each thread's load as a bar. Where not all fit, those with the most are shown.
fn draw_threads(frame: &mut Frame<'_>, area: Rect, interval: &Snapshot) {
    let name = |row: &ThreadRow| printable(row.subject.thread_name().unwrap_or_default());
    let fullness = |row: &ThreadRow| row.load_on_own_share().unwrap_or(0.0);
    let mut rows = Vec::from_iter(all_threads(interval));
    let hidden = rows.len().saturating_sub(area.height.into());
    if hidden > 0 {
        rows.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        rows.truncate(usize::from(area.height).saturating_sub(1));
    }
    let name_width = width(rows.iter().map(|row| name(row))).min(MAX_NAME_WIDTH);
    let bar_width = area.width.saturating_sub(name_width + 70).clamp(2, 40);
    let line = |row: &ThreadRow| {
        let filled = (row.load().unwrap_or(0.0) * f64::from(bar_width)).round() as usize;
        let empty = if row.load().is_some() { "░" } else { " " }.repeat(usize::from(bar_width).saturating_sub(filled));
        let or_absent = |text: Option<String>| text.unwrap_or_else(|| ABSENT.to_owned());
        let rate = |key| Some(short(row.counts.event(key)? as f64 / seconds(interval)?));
        let [switches, _, faults, _] = Usage::KEYS.map(|key| or_absent(rate(key)));
        let (load, busy) =
            (or_absent(row.load().map(percent)), or_absent(row.busy.as_ref().map(|busy| busy.show(percent))));
        let capacity = or_absent(row.headroom.as_ref().and_then(|own| own.capacity.packets_per_second).map(short));
        Row::new([
            name(row).into(),
            Line::from_iter(["█".repeat(filled).fg(load_color(fullness(row))), empty.dim()]),
            format!("load {load:>6} of {capacity:>6}/s busy {busy:>7} {switches:>5} switches/s {faults:>5} faults/s")
                .into(),
        ])
    };
    let widths = [Constraint::Length(name_width), Constraint::Length(bar_width), Constraint::Fill(1)];
    frame.render_widget(Table::new(rows.into_iter().map(line), widths), area);
    if hidden > 0
        && let Some(last) = area.rows().next_back()
    {
        frame.render_widget(format!("and {} threads that have no more load", hidden + 1).dim(), last);
    }
}

/// The bar turns red where the exporter's `CoreNearCapacity` alert fires.
fn load_color(load: f64) -> Color {
    if load > 0.85 {
        Color::Red
    } else if load > 0.7 {
        Color::Yellow
    } else {
        Color::Green
    }
}

fn draw_nodes(frame: &mut Frame<'_>, area: Rect, sheet: &Sheet) {
    if sheet.lines.is_empty() {
        return frame.render_widget("no node has been called in this epoch", area);
    }
    // Only the lines in view are laid out.
    let (selected, room) = (sheet.selected(), usize::from(area.height.saturating_sub(1)).max(1));
    let first = selected.saturating_sub(room - 1);
    let lines = &sheet.lines[first..sheet.lines.len().min(first + room)];

    let name_titles = &["thread", "node"][usize::from(!sheet.per_thread)..];
    let names = |line: &SheetLine| [line.thread.clone(), line.node.clone()].into_iter().skip(2 - name_titles.len());
    let name_width = |(column, title): (usize, &&str)| {
        let texts = lines.iter().filter_map(|line| names(line).nth(column)).chain([(*title).to_owned()]);
        width(texts).min(MAX_NAME_WIDTH.max(area.width / 4))
    };
    let mut widths: Vec<u16> = name_titles.iter().enumerate().map(name_width).collect();
    let title = |column: usize| match sheet.sorted_by() == Some(column) {
        true => format!("{}{}", if sheet.is_ascending { "▲" } else { "▼" }, sheet.titles[column]),
        false => sheet.titles[column].clone(),
    };
    let column_width =
        |column: &usize| width(lines.iter().map(|line| line.cells[*column].text.clone()).chain([title(*column)]));
    let room = area.width.saturating_sub(widths.iter().sum::<u16>() + GAP * (name_titles.len() as u16 - 1) + 1);
    let columns = in_view(sheet, column_width, room);
    widths.extend(columns.iter().map(column_width));

    let right = |text: String| Line::from(text).right_aligned();
    let header = name_titles.iter().copied().map(Line::from).chain(columns.iter().map(|column| right(title(*column))));
    let row = |line: &SheetLine| {
        let cells = columns.iter().map(|column| right(line.cells[*column].text.clone()));
        Row::new(names(line).map(Line::from).chain(cells))
    };
    let table = Table::new(lines.iter().map(row), widths).column_spacing(GAP).header(Row::new(header).bold());
    let mut state = TableState::default().with_selected(selected - first);
    frame.render_stateful_widget(table.row_highlight_style(Style::new().reversed()), area, &mut state);
    if columns.last() != sheet.shown.last() {
        frame.render_widget(Line::from("›").right_aligned(), area);
    }
}

/// The columns that fit whole, since a number that is cut reads as another. The one that is sorted by is among them.
fn in_view(sheet: &Sheet, width: impl Fn(&usize) -> u16, room: u16) -> Vec<usize> {
    let from = |first: usize| {
        let mut used = 0_u16;
        let fits = |column: &usize| {
            used = used.saturating_add(GAP + width(column));
            used <= room
        };
        sheet.shown[first..].iter().copied().take_while(fits).collect::<Vec<_>>()
    };
    let has_sorted = |columns: &Vec<usize>| sheet.sorted_by().is_none_or(|column| columns.contains(&column));
    (0..sheet.shown.len()).map(from).find(has_sorted).unwrap_or_default()
}

fn draw_trend(frame: &mut Frame<'_>, area: Rect, sheet: &Sheet) {
    let Some((line, column, mut values)) = sheet.trend() else { return };
    values.truncate(area.width.into());
    let peak = values.iter().flatten().copied().fold(0.0, f32::max);
    let bars: Vec<Option<u64>> = values.iter().map(|value| value.map(|value| (1000.0 * value / peak) as u64)).collect();
    let (name, now) = (format!("{} {}", line.thread, line.node), &line.cells[column].text);
    let peak = if column == 0 { percent(peak.into()) } else { short(peak.into()) };
    let title = format!("{} {}: now {now}, peak {peak} ", name.trim_start(), sheet.titles[column]);
    let sparkline = Sparkline::default().data(bars).max(1000).direction(RenderDirection::RightToLeft).cyan();
    frame.render_widget(sparkline.block(Block::new().borders(Borders::TOP).title(title)), area);
}

fn width<'a>(texts: impl Iterator<Item = impl Into<Span<'a>>>) -> u16 {
    texts.map(|text| text.into().width()).max().unwrap_or(0).min(1000) as u16
}
