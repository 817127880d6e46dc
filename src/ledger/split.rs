//! Dividing an integer by weights with nothing left over.

use crate::model::scale;

/// Hands out an amount share by share. Once all of the weight has asked, all of it is gone.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    amount: u64,
    weight: u64,
}

impl Split {
    pub fn new(amount: u64, total_weight: u64) -> Self {
        Self {
            amount,
            weight: total_weight,
        }
    }

    pub fn take(&mut self, weight: u64) -> u64 {
        let weight = weight.min(self.weight);
        if weight == 0 {
            return 0;
        }
        let share = scale(self.amount, weight, self.weight);
        self.amount -= share;
        self.weight -= weight;
        share
    }

    /// What nobody has taken.
    pub fn rest(self) -> u64 {
        self.amount
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_exactly() {
        let mut split = Split::new(100, 3);
        assert_eq!([1, 0, 1, 1].map(|w| split.take(w)), [33, 0, 33, 34]);
        assert_eq!(split.rest(), 0);
    }

    #[test]
    fn without_weights_everything_is_left() {
        let mut split = Split::new(100, 0);
        assert_eq!((split.take(0), split.rest()), (0, 100));
    }
}
