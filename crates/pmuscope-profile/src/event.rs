//! The event to sample on, and opening it for a thread.

use std::io;
use std::sync::Arc;

use perf_event::events::Software;
use perf_event::{Builder, Counter, ReadFormat, SampleFlag};
use pmuscope_counter::{PerfTarget, RiskyCall, why_refused};
use pmuscope_events::{Encoding, Event, Host, Problem, SourceKind, TICKS, resolve};
use rustix::io::Errno;

pub(crate) const CYCLES: &str = "cycles";
pub(crate) const CPU_CLOCK: &str = "cpu-clock";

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
        self.is_cycles() || self.event.encodings().iter().any(Encoding::is_kernels_clock)
    }

    pub(crate) fn is_cycles(&self) -> bool {
        self.event.encodings().iter().any(Encoding::is_cycles)
    }

    pub(crate) fn unit(&self) -> Arc<str> {
        if self.event.encodings().iter().any(Encoding::is_kernels_clock) { "ns".into() } else { Arc::clone(&self.name) }
    }

    pub(crate) fn has_kernel(&self) -> bool {
        let has_kernel = |own: &Encoding| if own.has_modifier { own.kernel } else { self.why_no_kernel.is_none() };
        self.event.encodings().iter().any(has_kernel)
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
        let encoding = self.event.on_cpu(host, cpu).unwrap_or_else(|| Err(Problem::new("it is no perf event")));
        let encoding = encoding.cloned().map_err(|why| why.context(format!("cannot sample `{}`", self.name)))?;
        let levels: &[u64] = if encoding.kind == SourceKind::Core && wants_precise { &[2, 1, 0] } else { &[0] };
        let mut last_errno = Errno::INVAL;
        for &precision in levels {
            let mut opened = self.open_counter(&encoding, tid, precision);
            if matches!(opened, Err(Errno::ACCESS | Errno::PERM)) && self.leave_out_kernel(kernel_is_forbidden()) {
                opened = self.open_counter(&encoding, tid, precision);
            }
            match opened {
                Ok(counter) => return Ok((counter, precision > 0)),
                Err(errno) => last_errno = errno,
            }
        }
        if last_errno == Errno::OPNOTSUPP && encoding.kind != SourceKind::Software {
            return Err(Problem::new(format!("this host cannot sample on `{}`", self.name)).fix("use -e cpu-clock"));
        }
        let asked = Encoding { kernel: encoding.has_modifier && encoding.kernel, ..encoding };
        Err(why_refused(host, &asked, Some(PerfTarget::ThreadAlone(tid)), last_errno))
    }

    fn open_counter(&self, encoding: &Encoding, tid: u32, precision: u64) -> Result<Counter, Errno> {
        let kernel = self.has_kernel();
        let mut builder = Builder::new(Software::DUMMY);
        builder.observe_pid(tid.cast_signed()).sample(SampleFlag::IP | SampleFlag::PERIOD);
        match self.steady_rate {
            Some(rate) => builder.sample_period((rate / self.frequency as f64).ceil() as u64),
            None => builder.sample_frequency(self.frequency),
        };
        builder.exclude_user(!encoding.user).exclude_kernel(!kernel).exclude_hv(!(encoding.user && kernel));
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

fn kernel_is_forbidden() -> Problem {
    Problem::new("the kernel may not be sampled")
        .fix("run as root or with CAP_PERFMON, or set kernel.perf_event_paranoid to 1")
}
