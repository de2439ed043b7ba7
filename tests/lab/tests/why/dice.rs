//! Seeded choices. `SEED` picks another run.

use fastrand::Rng;
use serde_json::Value;

pub struct Dice(pub Rng);

impl Dice {
    pub fn seeded() -> Self {
        let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().expect("SEED is a number"));
        println!("seed {seed}");
        Self(Rng::with_seed(seed))
    }

    pub fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    pub fn one_in(&mut self, odds: u32) -> bool {
        self.0.u32(..odds) == 0
    }

    pub fn some(
        &mut self,
        count: std::ops::RangeInclusive<usize>,
        make: impl Fn(&mut Self, usize) -> Value,
    ) -> Vec<Value> {
        (0..self.0.usize(count)).map(|index| make(self, index)).collect()
    }
}
