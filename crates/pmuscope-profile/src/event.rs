//! The event to sample on, and opening it for a thread or for a CPU.

use std::io;
use std::sync::Arc;

use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, ReadFormat, SampleFlag};
use pmuscope_counter::{PerfTarget, RiskyCall, why_refused};
use pmuscope_events::{Encoding, Event, Host, HostOrGuests, Problem, SourceKind, TICKS, resolve};
use pmuscope_snapshot::Profiling;
use rustix::io::Errno;

pub(crate) const CYCLES: &str = "cycles";
pub(crate) const CPU_CLOCK: &str = "cpu-clock";
/// The number of arm64's link register in perf's masks.
const LINK_REGISTER: u32 = 30;

#[derive(Clone, Debug)]
pub(crate) struct SampledEvent {
    pub(crate) name: Arc<str>,
    event: Event,
    pub(crate) frequency: u64,
    /// How much of the event there is in a second, if that is steady. The period is then fixed. To keep to a frequency, the
    /// kernel starts with a run of tiny periods, and brings the scheduler's tick back on every isolated CPU.
    pub(crate) steady_rate: Option<f64>,
    pub(crate) has_call_chains: bool,
    /// Why kernel mode is left out of an event that has no modifier, if it is.
    pub(crate) why_no_kernel: Option<Problem>,
}

impl SampledEvent {
    pub(crate) fn named(host: &Host, name: &str, frequency: u64, has_call_chains: bool) -> Result<Self, Problem> {
        let most = host.sysctl("perf_event_max_sample_rate").and_then(|rate| rate.trim().parse().ok());
        if let Some(most) = most.filter(|most: &u64| *most < frequency) {
            let problem = Problem::new(format!("kernel.perf_event_max_sample_rate is {most}, and -F is {frequency}"));
            return Err(problem.fix("lower -F"));
        }
        let name = if name.eq_ignore_ascii_case(TICKS) { CPU_CLOCK } else { name };
        let event =
            resolve(host, name).map_err(|why| why.into_problem().context(format!("cannot sample `{name:.64}`")))?;
        Ok(Self { name: name.into(), event, frequency, steady_rate: None, has_call_chains, why_no_kernel: None })
    }

    /// Whether the event goes with time, so that the kernel's share of it is the kernel's share of the time.
    pub(crate) fn is_time(&self) -> bool {
        self.is_cycles() || self.is_clock()
    }

    pub(crate) fn is_clock(&self) -> bool {
        self.event.encodings().iter().any(Encoding::is_kernels_clock)
    }

    pub(crate) fn is_cycles(&self) -> bool {
        self.event.encodings().iter().any(Encoding::is_cycles)
    }

    pub(crate) fn has_kernel(&self) -> bool {
        let has_kernel = |own: &Encoding| if own.has_modifier { own.kernel } else { self.why_no_kernel.is_none() };
        self.event.encodings().iter().any(has_kernel)
    }

    /// The description of a profile that has no samples yet. Its busiest thread or CPU has had the `most` in these seconds.
    pub(crate) fn profiling(&self, sample_cost: Option<f64>, most: u64, seconds: f64) -> Profiling {
        let overhead = sample_cost.map(|cost| 100.0 * most as f64 * cost / (seconds * 1e9));
        Profiling {
            event: Arc::clone(&self.name),
            unit: if self.is_clock() { "ns".into() } else { Arc::clone(&self.name) },
            frequency: self.frequency,
            kernel: self.has_kernel(),
            sample_ns: sample_cost,
            overhead_percent: overhead.filter(|percent| percent.is_finite()),
            ..Profiling::default()
        }
    }

    /// Leaves kernel mode out from now on, unless a modifier has chosen the modes. It says whether that is a change.
    pub(crate) fn leave_out_kernel(&mut self, why: Problem) -> bool {
        let is_change = self.has_kernel() && !self.event.encodings().iter().any(|encoding| encoding.has_modifier);
        if is_change {
            self.why_no_kernel = Some(why);
        }
        is_change
    }

    /// Opens the event, disabled, for a thread on a CPU, and says whether its samples are precise. A tid of 0 is the caller.
    pub(crate) fn open(
        &mut self,
        host: &Host,
        tid: u32,
        cpu: usize,
        wants_precise: bool,
    ) -> Result<(Counter, bool), Problem> {
        let (encoding, target) = (self.encoding_on(host, cpu)?, PerfTarget::ThreadAlone(tid));
        let levels: &[u64] = if encoding.kind == SourceKind::Core && wants_precise { &[2, 1, 0] } else { &[0] };
        let mut last_errno = Errno::INVAL;
        for &precision in levels {
            let mut opened = self.open_counter(&encoding, target, precision);
            if matches!(opened, Err(Errno::ACCESS | Errno::PERM)) && self.leave_out_kernel(kernel_is_forbidden()) {
                opened = self.open_counter(&encoding, target, precision);
            }
            match opened {
                Ok(counter) => return Ok((counter, precision > 0)),
                Err(errno) => last_errno = errno,
            }
        }
        let asked = Encoding { kernel: encoding.has_modifier && encoding.kernel, ..encoding };
        Err(self.why_refused(host, &asked, target, last_errno))
    }

    /// Opens the event, disabled, for all that the kernel does on a CPU.
    pub(crate) fn open_for_kernel(&self, host: &Host, cpu: usize) -> Result<Counter, Problem> {
        if !self.has_kernel() {
            return Err(Problem::new(format!("`{}` leaves the kernel out", self.name)).fix("drop the modifier"));
        }
        let (encoding, target) = (Encoding { user: false, ..self.encoding_on(host, cpu)? }, PerfTarget::Cpu(cpu));
        self.open_counter(&encoding, target, 0).map_err(|errno| self.why_refused(host, &encoding, target, errno))
    }

    fn encoding_on(&self, host: &Host, cpu: usize) -> Result<Encoding, Problem> {
        let encoding = self.event.on_cpu(host, cpu).unwrap_or_else(|| Err(Problem::new("it is no perf event")));
        encoding.cloned().map_err(|why| why.context(format!("cannot sample `{}`", self.name)))
    }

    fn why_refused(&self, host: &Host, encoding: &Encoding, target: PerfTarget, errno: Errno) -> Problem {
        if errno == Errno::OPNOTSUPP && encoding.kind != SourceKind::Software {
            return Problem::new(format!("this host cannot sample on `{}`", self.name)).fix("use -e cpu-clock");
        }
        why_refused(host, encoding, Some(target), errno)
    }

    fn open_counter(&self, encoding: &Encoding, target: PerfTarget, precision: u64) -> Result<Counter, Errno> {
        let kernel = self.has_kernel();
        let mut builder = Builder::new(Software::DUMMY);
        builder.sample(SampleFlag::IP | SampleFlag::PERIOD);
        match target {
            PerfTarget::ThreadAlone(tid) => _ = builder.observe_pid(tid.cast_signed()),
            PerfTarget::Cpu(cpu) => follow_kernel(&mut builder, cpu),
            _ => return Err(Errno::INVAL),
        }
        match self.steady_rate {
            Some(rate) => builder.sample_period((rate / self.frequency as f64).ceil() as u64),
            None => builder.sample_frequency(self.frequency),
        };
        builder.exclude_user(!encoding.user).exclude_kernel(!kernel).exclude_hv(!(encoding.user && kernel));
        builder.exclude_guest(encoding.side == HostOrGuests::Host).exclude_host(encoding.side == HostOrGuests::Guests);
        if self.has_call_chains {
            builder.sample(SampleFlag::CALLCHAIN).exclude_callchain_kernel(!kernel);
        }
        let attributes = builder.attrs_mut();
        attributes.type_ = encoding.type_id;
        attributes.config = encoding.config[0];
        attributes.__bindgen_anon_3.config1 = encoding.config[1];
        attributes.__bindgen_anon_4.config2 = encoding.config[2];
        attributes.config3 = encoding.config[3];
        attributes.set_precise_ip(precision);
        RiskyCall::PerfEventOpen.check()?;
        let times = ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING;
        // The count of lost samples is in Linux 6.0 and later.
        let opened =
            builder.read_format(times | ReadFormat::LOST).build().or_else(|_| builder.read_format(times).build());
        opened.map_err(|error: io::Error| Errno::from_io_error(&error).unwrap_or(Errno::TOOBIG))
    }
}

/// The kernel's code changes as BPF programs come and go, so those changes are recorded too, and every record has its time.
fn follow_kernel(builder: &mut Builder<'_>, cpu: usize) {
    builder.any_pid().one_cpu(cpu).exclude_callchain_user(true);
    builder.ksymbol(true).bpf_event(true).sample(SampleFlag::TIME).sample_id_all(true).clockid(Clock::MONOTONIC);
    if cfg!(target_arch = "aarch64") {
        // perf-event2 0.7's own method for this mask sets the one for user mode.
        builder.sample(SampleFlag::REGS_INTR).attrs_mut().sample_regs_intr = 1 << LINK_REGISTER;
    }
}

fn kernel_is_forbidden() -> Problem {
    Problem::new("the kernel may not be sampled")
        .fix("run as root or with CAP_PERFMON, or set kernel.perf_event_paranoid to 1")
}
