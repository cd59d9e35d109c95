//! The streaming evaluators. Each gives a row's result as soon as no later row can change it.

mod collecting;
mod deque;
mod extreme;
mod foreign;
mod lookup;
mod ranking;
mod running;
mod sliding;
mod tree;

pub(super) use self::collecting::{Collecting, Collection, Combiner};
pub(super) use self::extreme::SlidingExtreme;
pub(super) use self::foreign::ForeignAggregate;
pub(super) use self::lookup::{Lookup, Pick};
pub(super) use self::ranking::{FrameSize, Ranker, Ranking};
pub(super) use self::running::{Refolding, Running};
pub(super) use self::sliding::Sliding;
