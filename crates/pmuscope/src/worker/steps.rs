//! Choosing the copies of the steps that suit a worker's totals and features.

use super::charge::{
    AnyTotals, BudgetOnly, Everything, Features, FixedTotals, HistogramOnly, Plain, TotalsShape, Untraced,
};
use super::charge::{charge_flat_lap, lap_unsampled, lap_unsampled_traced};
use super::rows::Shape;
use super::scopes::{charge_carried_lap, pop_scope, push_scope};
use super::scopes::{enter_measured, enter_unsampled, leave_measured, leave_unsampled};
use super::state::{Enter, Step, Worker};

impl Worker {
    /// Chooses the second steps. The worker has its rows and its features.
    pub(super) fn choose_charges(&mut self) {
        let Shape { slots, has_clock } = self.rows.shape();
        macro_rules! by_shape {
            ($($slots:literal)*) => {
                match (slots, has_clock) {
                    (0, true) => self.choose_for_totals::<FixedTotals<0, true>>(),
                    $(
                        ($slots, false) => self.choose_for_totals::<FixedTotals<$slots, false>>(),
                        ($slots, true) => self.choose_for_totals::<FixedTotals<$slots, true>>(),
                    )*
                    _ => self.choose_for_totals::<AnyTotals>(),
                }
            };
        }
        by_shape!(1 2 3 4);
    }

    /// Says whether calls are to read the counters from now on. No scope is open.
    #[inline(always)]
    pub(super) fn set_sampled(&mut self, is_sampled: bool) {
        self.is_measuring = is_sampled && self.rows.shape().totals() > 0;
        self.untraced_last_lap =
            if self.is_measuring && !self.has_tracer() { Some(self.more_steps.last_lap) } else { None };
        let (lap, enter, leave): (Step, Enter, Step) = if self.is_measuring {
            (self.uncarried_lap::<Everything>(), enter_measured, leave_measured)
        } else if self.has_tracer() {
            (lap_unsampled_traced, enter_unsampled::<true>, leave_unsampled::<true>)
        } else {
            (lap_unsampled, enter_unsampled::<false>, leave_unsampled::<false>)
        };
        (self.head.lap, self.head.enter, self.head.leave) = (Some(lap), Some(enter), Some(leave));
        if self.is_claiming() {
            self.claim_in_calls();
        }
    }

    fn choose_for_totals<T: TotalsShape>(&mut self) {
        self.steps.flat_lap = match (self.histogram.is_on(), self.budget.is_some()) {
            (false, false) => charge_flat_lap::<T, Plain>,
            (true, false) => charge_flat_lap::<T, HistogramOnly>,
            (false, true) => charge_flat_lap::<T, BudgetOnly>,
            (true, true) => charge_flat_lap::<T, Untraced>,
        };
        self.more_steps.enter = if self.has_tracer() { push_scope::<T, true> } else { push_scope::<T, false> };
        if self.has_tracer() {
            self.choose_among_scopes::<T, Everything>();
        } else if self.histogram.is_on() || self.budget.is_some() {
            self.choose_among_scopes::<T, Untraced>();
        } else {
            self.choose_among_scopes::<T, Plain>();
        }
    }

    fn choose_among_scopes<T: TotalsShape, F: Features>(&mut self) {
        self.steps.leave = pop_scope::<T, F>;
        self.more_steps.carried_lap = charge_carried_lap::<T, F, false>;
        self.more_steps.last_lap = charge_carried_lap::<T, F, true>;
    }
}
