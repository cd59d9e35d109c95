//! One spillring runtime in each Ballista executor.
