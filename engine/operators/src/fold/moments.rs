//! Variance, standard deviation, covariance and correlation.
//!
//! States hold means and sums of squared deviations, so equal values give exactly zero and a large
//! mean costs no precision.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytemuck::{Pod, Zeroable};

use super::float::{MaybeFloat, results};
use super::monoid::Fold;
use crate::Result;

#[derive(Clone, Copy)]
pub(super) enum Spread {
    Variance,
    SampleVariance,
    Deviation,
    SampleDeviation,
}

#[derive(Clone)]
pub(super) struct Moments(pub Spread);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Series {
    /// An integer, so that it shares no vector register with the mean, which would then wait
    /// for the division.
    count: i64,
    mean: f64,
    squares: f64,
}

impl Series {
    /// The part of the rows of both that `later` has.
    #[inline]
    fn weight_of(self, later: Self) -> f64 {
        later.count as f64 / (self.count + later.count).max(1) as f64
    }
}

impl Fold for Moments {
    type Leaf = MaybeFloat;
    type State = Series;

    const ABSENT: MaybeFloat = MaybeFloat::NONE;
    const EMPTY: Series = Series {
        count: 0,
        mean: 0.0,
        squares: 0.0,
    };

    fn result_type(&self) -> DataType {
        DataType::Float64
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<MaybeFloat>> {
        MaybeFloat::load(&arguments[0])
    }

    #[inline]
    fn lift(leaf: MaybeFloat) -> Series {
        // The product is zero, or NaN for a value that is not finite.
        let series = |mean: f64| Series {
            count: 1,
            mean,
            squares: mean.abs() * 0.0,
        };
        leaf.get().map_or(Self::EMPTY, series)
    }

    #[inline]
    fn combine(earlier: Series, later: Series) -> Series {
        let gap = later.mean - earlier.mean;
        let pull = gap * earlier.weight_of(later);
        Series {
            count: earlier.count + later.count,
            mean: earlier.mean + pull,
            squares: earlier.squares + (later.squares + pull * earlier.count as f64 * gap),
        }
    }

    fn finish(&self, states: &[Series]) -> Result<ArrayRef> {
        let lost = match self.0 {
            Spread::Variance | Spread::Deviation => 0,
            Spread::SampleVariance | Spread::SampleDeviation => 1,
        };
        let is_valid = |series: &Series| series.count > lost;
        let variance = |series: &Series| series.squares / (series.count - lost) as f64;
        Ok(match self.0 {
            Spread::Variance | Spread::SampleVariance => results(states, is_valid, variance),
            _ => results(states, is_valid, |series| variance(series).sqrt()),
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Pairing {
    Covariance,
    SampleCovariance,
    Correlation,
}

#[derive(Clone)]
pub(super) struct CoMoments(pub Pairing);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pairs {
    x: Series,
    y: Series,
    products: f64,
}

impl Fold for CoMoments {
    type Leaf = [MaybeFloat; 2];
    type State = Pairs;

    const ABSENT: Self::Leaf = [MaybeFloat::NONE; 2];
    const EMPTY: Pairs = Pairs {
        x: Moments::EMPTY,
        y: Moments::EMPTY,
        products: 0.0,
    };

    fn result_type(&self) -> DataType {
        DataType::Float64
    }

    fn load(&self, arguments: &[ArrayRef], _rows: usize) -> Result<Vec<Self::Leaf>> {
        let (x, y) = (
            MaybeFloat::load(&arguments[0])?,
            MaybeFloat::load(&arguments[1])?,
        );
        Ok(x.into_iter().zip(y).map(Into::into).collect())
    }

    #[inline]
    fn lift(leaf: Self::Leaf) -> Pairs {
        let (x, y) = (Moments::lift(leaf[0]), Moments::lift(leaf[1]));
        Pairs {
            x,
            y,
            products: x.squares + y.squares,
        }
    }

    #[inline]
    fn combine(earlier: Pairs, later: Pairs) -> Pairs {
        let pull = (later.x.mean - earlier.x.mean) * earlier.x.weight_of(later.x);
        let between = pull * earlier.x.count as f64 * (later.y.mean - earlier.y.mean);
        Pairs {
            x: Moments::combine(earlier.x, later.x),
            y: Moments::combine(earlier.y, later.y),
            products: earlier.products + (later.products + between),
        }
    }

    fn finish(&self, states: &[Pairs]) -> Result<ArrayRef> {
        let covariance = |lost: i64| {
            results(
                states,
                |pairs| pairs.x.count > lost,
                |pairs| pairs.products / (pairs.x.count - lost) as f64,
            )
        };
        Ok(match self.0 {
            Pairing::Covariance => covariance(0),
            Pairing::SampleCovariance => covariance(1),
            Pairing::Correlation => results(
                states,
                |pairs| pairs.x.squares != 0.0 && pairs.y.squares != 0.0,
                |pairs| {
                    (pairs.products / pairs.x.squares.sqrt() / pairs.y.squares.sqrt())
                        .clamp(-1.0, 1.0)
                },
            ),
        })
    }
}
