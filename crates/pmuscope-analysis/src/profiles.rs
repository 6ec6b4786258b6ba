//! Adding samples up to a profile, and profiles to one another.

use std::cmp::Reverse;
use std::sync::Arc;

use indexmap::IndexMap;
use pmuscope_snapshot::{CallChain, ENOUGH_SAMPLES, FunctionPart, Profile, ProfiledFunction, saturating_sum};

/// Some samples, and how much of the event they stand for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub samples: u64,
    pub count: u64,
}

/// A profile that is being added up.
#[derive(Debug, Default)]
pub struct ProfileSum {
    /// By the function's name and its object's.
    functions: IndexMap<(Arc<str>, Arc<str>), FunctionSum>,
    stacks: IndexMap<Vec<Arc<str>>, Weight>,
}

#[derive(Debug, Default)]
pub struct FunctionSum {
    pub all: Weight,
    pub inlined: IndexMap<Arc<str>, Weight>,
    pub lines: IndexMap<Arc<str>, Weight>,
}

impl Weight {
    pub fn add(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.count = self.count.saturating_add(other.count);
    }
}

impl ProfileSum {
    pub fn function(&mut self, name: &Arc<str>, object: &Arc<str>) -> &mut FunctionSum {
        self.functions.entry((Arc::clone(name), Arc::clone(object))).or_default()
    }

    pub fn add_stack(&mut self, frames: Vec<Arc<str>>, weight: Weight) {
        self.stacks.entry(frames).or_default().add(weight);
    }

    pub fn has_stacks(&self) -> bool {
        !self.stacks.is_empty()
    }

    /// How much of the event all the functions stand for.
    pub fn count(&self) -> u64 {
        saturating_sum(self.functions.values().map(|function| function.all.count))
    }

    /// The profile of a row that has had so many packets.
    pub fn finish(self, event: &Arc<str>, packets: u64) -> Profile {
        let total = self.count().max(1) as f64;
        let parts = |weights: IndexMap<Arc<str>, Weight>| {
            let part =
                |(name, Weight { samples, count })| FunctionPart { name, samples, count, share: count as f64 / total };
            let mut parts = Vec::from_iter(weights.into_iter().map(part));
            parts.sort_by(|a, b| (b.count, &a.name).cmp(&(a.count, &b.name)));
            parts
        };
        let mut functions = Vec::new();
        for ((name, object), FunctionSum { all: Weight { samples, count }, inlined, lines }) in self.functions {
            let per_packet = if packets > 0 { Some(count as f64 / packets as f64) } else { None };
            let (share, inlined, lines) = (count as f64 / total, parts(inlined), parts(lines));
            functions.push(ProfiledFunction { name, object, samples, count, share, per_packet, inlined, lines });
        }
        functions.sort_by(|a, b| (b.count, &a.name).cmp(&(a.count, &b.name)));
        let stack = |(frames, Weight { samples, count })| CallChain { frames, samples, count };
        let mut stacks = Vec::from_iter(self.stacks.into_iter().map(stack));
        stacks.sort_by_key(|stack| Reverse(stack.count));
        let samples = saturating_sum(functions.iter().map(|function| function.samples));
        Profile { event: Arc::clone(event), samples, too_few: samples < ENOUGH_SAMPLES, functions, stacks }
    }
}

/// The sum of the profiles of some rows, which have had so many packets. `None` if there are none.
pub(crate) fn sum_of_profiles<'a>(profiles: impl Iterator<Item = &'a Profile>, packets: u64) -> Option<Box<Profile>> {
    let (mut sum, mut event) = (ProfileSum::default(), None);
    for profile in profiles {
        event = Some(&profile.event);
        for function in &profile.functions {
            let own = sum.function(&function.name, &function.object);
            own.all.add(Weight { samples: function.samples, count: function.count });
            for (weights, parts) in [(&mut own.inlined, &function.inlined), (&mut own.lines, &function.lines)] {
                for &FunctionPart { ref name, samples, count, .. } in parts {
                    weights.entry(Arc::clone(name)).or_default().add(Weight { samples, count });
                }
            }
        }
        for &CallChain { ref frames, samples, count } in &profile.stacks {
            sum.add_stack(frames.clone(), Weight { samples, count });
        }
    }
    Some(Box::new(sum.finish(event?, packets)))
}

/// A profile's call chains. If it has none, each function is a chain, with what is inlined in it as a further frame.
pub fn stacks_of(profile: &Profile) -> Vec<CallChain> {
    if !profile.stacks.is_empty() {
        return profile.stacks.clone();
    }
    let mut stacks = Vec::new();
    for function in &profile.functions {
        let mut own =
            CallChain { frames: vec![Arc::clone(&function.name)], samples: function.samples, count: function.count };
        for &FunctionPart { ref name, samples, count, .. } in &function.inlined {
            stacks.push(CallChain { frames: vec![Arc::clone(&function.name), Arc::clone(name)], samples, count });
            (own.samples, own.count) = (own.samples.saturating_sub(samples), own.count.saturating_sub(count));
        }
        if own.count > 0 {
            stacks.push(own);
        }
    }
    stacks
}
