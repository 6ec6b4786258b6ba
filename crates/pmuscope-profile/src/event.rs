//! Choosing the event to sample on, and opening it for a thread.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use perf_event::events::Software;
use perf_event::{Builder, Counter, SampleFlag};
use pmuscope_counter::{PerfTarget, RiskyCall, ticks, ticks_per_second, why_refused};
use pmuscope_events::{Encoding, Event, Host, Problem, SourceKind, resolve};
use rustix::io::Errno;

use crate::ring::SampleRing;
use crate::task::Task;

/// The command samples itself this often, and for at most this long, to learn whether an event counts and what a sample costs.
const TRIAL_FREQUENCY: u64 = 1000;
const TRIAL_SAMPLES: usize = 15;
const TRIAL_TIME: Duration = Duration::from_millis(100);
/// The least that a ring may be cut to, where little memory may be locked.
const LEAST_RING_PAGES: usize = 2;

#[derive(Debug)]
pub(crate) struct SampledEvent {
    pub(crate) name: Arc<str>,
    event: Event,
    pub(crate) frequency: u64,
    pub(crate) has_call_chains: bool,
    /// Whether kernel mode is sampled. It is asked for until it has been refused once.
    pub(crate) has_kernel: bool,
    /// What one sample costs, in nanoseconds.
    pub(crate) sample_cost: Option<f64>,
}

impl SampledEvent {
    /// With no name, this is `cycles` if they count on this host, and otherwise the CPU clock.
    pub(crate) fn choose(
        host: &Host,
        name: Option<&str>,
        frequency: u64,
        has_call_chains: bool,
    ) -> Result<Self, Problem> {
        let most = host.sysctl("perf_event_max_sample_rate").and_then(|rate| rate.trim().parse().ok());
        if let Some(most) = most.filter(|most: &u64| *most < frequency) {
            let problem = Problem::new(format!("kernel.perf_event_max_sample_rate is {most}, and -F is {frequency}"));
            return Err(problem.fix("lower -F"));
        }
        let named = |name: &str| {
            let name = if name.eq_ignore_ascii_case(pmuscope_events::TICKS) { "cpu-clock" } else { name };
            let event =
                resolve(host, name).map_err(|why| why.into_problem().context(format!("cannot sample `{name:.64}`")))?;
            Ok::<_, Problem>(Self {
                name: name.into(),
                event,
                frequency,
                has_call_chains,
                has_kernel: true,
                sample_cost: None,
            })
        };
        let mut default = named("cpu-clock")?;
        if let Ok(mut cycles) = named("cycles")
            && cycles.measure_cost(host)
        {
            default = cycles;
        } else {
            default.measure_cost(host);
        }
        match name {
            Some(name) => Ok(Self { sample_cost: default.sample_cost, ..named(name)? }),
            None => Ok(default),
        }
    }

    /// Whether the event goes with time, so that the kernel's share of it is the kernel's share of the time.
    pub(crate) fn is_time(&self) -> bool {
        self.event.encodings().iter().any(|encoding| encoding.is_cycles() || encoding.is_kernels_clock())
    }

    pub(crate) fn unit(&self) -> Arc<str> {
        if self.event.encodings().iter().any(Encoding::is_kernels_clock) { "ns".into() } else { Arc::clone(&self.name) }
    }

    /// Opens the event for a thread, disabled, and says whether its samples are precise.
    ///
    /// The hardware records a precise sample's instruction some time before the kernel writes the sample. A lap in between
    /// would give it to the next node, so only a thread that makes no claims gets those.
    pub(crate) fn open(&mut self, host: &Host, task: &Task, makes_claims: bool) -> Result<(SampleRing, bool), Problem> {
        let encoding = self.encoding(host, task.cpu().unwrap_or(0))?;
        let levels: &[u64] = if encoding.kind == SourceKind::Core && !makes_claims { &[2, 1, 0] } else { &[0] };
        let mut last_errno = Errno::INVAL;
        for &precision in levels {
            match self.open_ring(&encoding, task.tid, self.frequency, precision) {
                Ok(ring) => return Ok((ring, precision > 0)),
                Err(errno) => last_errno = errno,
            }
        }
        Err(match last_errno {
            Errno::NOBUFS => Problem::new("a ring for the samples takes more memory than may be locked")
                .fix("raise `ulimit -l`, or the sysctl kernel.perf_event_mlock_kb"),
            Errno::OPNOTSUPP if encoding.kind != SourceKind::Software => {
                Problem::new(format!("this host cannot sample on `{}`", self.name)).fix("use -e cpu-clock")
            }
            errno => {
                let asked = Encoding { kernel: encoding.has_modifier && encoding.kernel, ..encoding };
                why_refused(host, &asked, Some(PerfTarget::ThreadAlone(task.tid)), errno)
            }
        })
    }

    fn encoding(&self, host: &Host, cpu: usize) -> Result<Encoding, Problem> {
        let encoding = self.event.on_cpu(host, cpu).unwrap_or_else(|| Err(Problem::new("it is no perf event")));
        encoding.cloned().map_err(|why| why.context(format!("cannot sample `{}`", self.name)))
    }

    /// A tid of 0 is the caller. It fails with ENOBUFS if no ring can be mapped.
    fn open_ring(
        &mut self,
        encoding: &Encoding,
        tid: u32,
        frequency: u64,
        precision: u64,
    ) -> Result<SampleRing, Errno> {
        let mut pages = (if self.has_call_chains { 512 << 10 } else { 128 << 10 }) / rustix::param::page_size();
        loop {
            let counter = match self.open_counter(encoding, tid, frequency, precision) {
                Err(Errno::ACCESS | Errno::PERM) if self.has_kernel && !encoding.has_modifier => {
                    self.has_kernel = false;
                    continue;
                }
                opened => opened?,
            };
            match SampleRing::map(counter, pages * rustix::param::page_size()) {
                Ok(ring) => return Ok(ring),
                Err(_) if pages > LEAST_RING_PAGES => pages /= 2,
                Err(_) => return Err(Errno::NOBUFS),
            }
        }
    }

    fn open_counter(&self, encoding: &Encoding, tid: u32, frequency: u64, precision: u64) -> Result<Counter, Errno> {
        let kernel = if encoding.has_modifier { encoding.kernel } else { self.has_kernel };
        let mut builder = Builder::new(Software::DUMMY);
        builder.observe_pid(tid.cast_signed()).sample_frequency(frequency).sample(SampleFlag::IP | SampleFlag::PERIOD);
        builder.exclude_user(!encoding.user).exclude_kernel(!kernel).exclude_hv(!(encoding.user && kernel));
        if self.has_call_chains {
            builder.sample(SampleFlag::CALLCHAIN).exclude_callchain_kernel(!kernel);
        }
        let attributes = builder.attrs_mut();
        (attributes.type_, attributes.config, attributes.config3) =
            (encoding.type_id, encoding.config[0], encoding.config[3]);
        (attributes.__bindgen_anon_3.config1, attributes.__bindgen_anon_4.config2) =
            (encoding.config[1], encoding.config[2]);
        attributes.set_precise_ip(precision);
        RiskyCall::PerfEventOpen.check()?;
        builder.build().map_err(|error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::TOOBIG))
    }

    /// Samples this thread while it spins, and says whether there were samples. Each shows as a gap in the spinning.
    fn measure_cost(&mut self, host: &Host) -> bool {
        let Ok(encoding) = self.encoding(host, rustix::thread::sched_getcpu()) else { return false };
        let Ok(mut ring) = self.open_ring(&encoding, 0, TRIAL_FREQUENCY, 0) else { return false };
        ring.enable();
        let (start, mut gaps, mut last, mut gap_before) = (Instant::now(), Vec::new(), ticks(), 0);
        while gaps.len() < TRIAL_SAMPLES && start.elapsed() < TRIAL_TIME {
            let has_sample = ring.skip_record();
            let now = ticks();
            // The interrupt has come in this round or at the end of the last.
            let gap = now.saturating_sub(std::mem::replace(&mut last, now));
            if has_sample {
                gaps.push(gap.max(gap_before));
            }
            gap_before = gap;
        }
        gaps.sort_unstable();
        self.sample_cost = gaps.get(gaps.len() / 2).map(|gap| *gap as f64 * 1e9 / ticks_per_second());
        self.sample_cost.is_some()
    }
}
