//! From the directory of segments to one page of bounded size, on which no application can crowd out a smaller one.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use indexmap::IndexMap;
use pmuscope_analysis::App;
use pmuscope_events::Problem;
use pmuscope_segment::segment_dir;

use super::access::Viewer;
use super::application::{AppSeries, MAX_LABEL_BYTES};
use super::loads::Loads;
use super::log::Log;
use super::text::{Family, Labels, Page, gauge};

/// The most that the series of all applications may come to.
const MAX_PAGE_BYTES: usize = 96 << 20;
/// The library's limits on names keep a summary well under this size, so only a damaged segment gives a larger one.
const MAX_SUMMARY_BYTES: usize = 32 << 10;

const UNREADABLE: Family = gauge("unreadable_segments", "Segments that are private, damaged or of another release.");

/// The applications that have been read so far. Only one segment is open at a time, so that no number of files can
/// use up the exporter's descriptors.
struct ExportedApps<'a> {
    per_thread: bool,
    loads: &'a RefCell<Loads>,
    log: &'a mut Log,
    by_name: IndexMap<String, ExportedApp>,
    /// The size of all their series.
    bytes: usize,
    unreadable: usize,
}

struct ExportedApp {
    path: PathBuf,
    rank: Rank,
    series: AppSeries,
}

/// Of two files that claim one session, the one with the lower rank is the original. A copy looks crashed unless
/// somebody locks it, and is always the younger file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    has_ended: bool,
    created: Option<SystemTime>,
}

/// The page for every application that the viewer may see. What is wrong with the others goes to the log.
pub(super) fn read(viewer: &Viewer, per_thread: bool, loads: &RefCell<Loads>, log: &mut Log) -> Result<Page, Problem> {
    loads.borrow_mut().forget_old_sessions();
    let dir = segment_dir();
    let mut sessions = ExportedApps { per_thread, loads, log, by_name: IndexMap::new(), bytes: 0, unreadable: 0 };
    if let Viewer::User(user) = viewer
        && dir.exists()
        && !user.may_list(&dir)
    {
        sessions.log.warn(&user.refusal(&format!("the sessions in {}, which it may not list", dir.display())));
        return Ok(sessions.into_page());
    }
    let mut processes = Vec::new();
    for app in App::all(&dir)? {
        processes.extend(app.as_ref().ok().and_then(App::pid_here));
        match (app, viewer) {
            (Ok(app), Viewer::User(user)) if !user.may_read(&app) => {
                sessions.unreadable += 1;
                sessions.log.warn(&user.refusal("the sessions that it may not read"));
            }
            (Ok(app), _) => sessions.add(app),
            (Err(file), _) => sessions.leave_out(&file.path, file.problem),
        }
    }
    crate::affinity::keep_off_workers(processes);
    Ok(sessions.into_page())
}

impl ExportedApps<'_> {
    fn add(&mut self, app: App) {
        let rank = Rank { has_ended: app.state().has_ended(), created: app.created };
        // The run is kept for whoever looks into the crash, but an alert on it must end with the restart.
        if rank.has_ended && app.has_restarted {
            return;
        }
        let copy = || Problem::new("it is a copy of another segment");
        if self.by_name.get(&app.description.session).is_some_and(|other| other.rank <= rank) {
            return self.leave_out(&app.path, copy());
        }
        if let Some(other) = self.by_name.shift_remove(&app.description.session) {
            self.bytes -= other.series.bytes();
            self.leave_out(&other.path, copy());
        }
        match self.series_of(&app) {
            Ok(series) => {
                self.bytes += series.bytes();
                self.by_name.insert(app.description.session, ExportedApp { path: app.path, rank, series });
                self.make_room();
            }
            Err(problem) => self.leave_out(&app.path, problem),
        }
    }

    fn series_of(&self, app: &App) -> Result<AppSeries, Problem> {
        // Detail that neither fits nor is smaller than another application's would be the first to be given up.
        let largest = self.by_name.values().map(|session| session.series.detail.bytes()).max().unwrap_or(0);
        let room = MAX_PAGE_BYTES.saturating_sub(self.bytes).max(largest);
        let series = AppSeries::read(app, self.per_thread, self.loads, room)?;
        if series.summary.bytes() > MAX_SUMMARY_BYTES {
            return Err(Problem::new("its names are longer than a session's can be"));
        }
        Ok(series)
    }

    /// Shrinks the largest applications until the page is within its limit. An application loses its detail first,
    /// and its summary only if that is still the largest thing on the page.
    fn make_room(&mut self) {
        while self.bytes > MAX_PAGE_BYTES {
            let sizes = self.by_name.values().map(|session| session.series.bytes());
            let Some((largest, bytes)) = sizes.enumerate().max_by_key(|(_, bytes)| *bytes) else { return };
            self.bytes -= bytes;
            let series = &mut self.by_name[largest].series;
            if series.detail.bytes() > 0 {
                series.give_up_detail();
                self.bytes += series.bytes();
            } else if let Some((_, session)) = self.by_name.shift_remove_index(largest) {
                let problem = Problem::new(format!("the page is at its limit of {} MiB", MAX_PAGE_BYTES >> 20));
                self.leave_out(&session.path, problem.fix("`pmuscope list apps --clean` removes crashed runs"));
            }
        }
    }

    fn leave_out(&mut self, path: &Path, problem: Problem) {
        self.unreadable += 1;
        self.log.warn(&problem.context(format!("cannot read {}", path.display())));
    }

    fn into_page(self) -> Page {
        let mut page = Page::unlimited();
        for ExportedApp { path, series, .. } in self.by_name.into_values() {
            let path = path.display();
            if series.omitted_labels > 0 {
                let (count, limit) = (series.omitted_labels, MAX_LABEL_BYTES >> 10);
                let reason =
                    format!("the labels of {path} come to more than {limit} KiB, so its series lack {count} of them");
                self.log.warn(&Problem::new(reason).fix("give it fewer or shorter labels"));
            }
            if series.is_oversized {
                let limit = MAX_PAGE_BYTES >> 20;
                let reason = format!("the nodes and threads of {path} do not fit on a page of {limit} MiB");
                let fix = "export without --per-thread, or give it fewer events and labels, or no --histogram";
                self.log.warn(&Problem::new(reason).fix(fix));
            }
            page.append(series.summary);
            page.append(series.detail);
        }
        page.add(&UNREADABLE, &Labels::default(), self.unreadable);
        page
    }
}
