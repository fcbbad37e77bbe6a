//! Boolean formulas as shared binary decision diagrams, so that a tautology or contradiction test is one comparison.
//!
//! Newer variables are nearer the root. A flow's conditions build on earlier conditions, so each step adds one or two
//! nodes, and the cost of a chain of steps is linear in its length.

use std::ops::Not;

use foldhash::HashMap;

/// A node's index, doubled, with the low bit set for its negation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BddFormula(u32);

pub(super) const TRUE: BddFormula = BddFormula(0);
pub(super) const FALSE: BddFormula = BddFormula(1);

impl Not for BddFormula {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BddNode {
    variable: u32,
    low: BddFormula,
    /// Never negated, which makes each formula's representation canonical.
    high: BddFormula,
}

/// The initial work budget. Each operation adds `FUEL_PER_OPERATION`, so total work is linear in the flow's size.
const INITIAL_FUEL: usize = 2_000_000;
const FUEL_PER_OPERATION: usize = 16;

pub(super) struct Bdd {
    nodes: Vec<BddNode>,
    unique_table: HashMap<BddNode, BddFormula>,
    conjunction_cache: HashMap<(BddFormula, BddFormula), BddFormula>,
    variable_count: u32,
    fuel: usize,
}

impl Bdd {
    pub(super) fn new() -> Self {
        let leaf = BddNode { variable: 0, low: TRUE, high: TRUE };
        Self {
            nodes: vec![leaf],
            unique_table: HashMap::default(),
            conjunction_cache: HashMap::default(),
            variable_count: 0,
            fuel: INITIAL_FUEL,
        }
    }

    pub(super) fn create_variable(&mut self) -> BddFormula {
        self.variable_count += 1;
        self.intern_node(self.variable_count, FALSE, TRUE)
    }

    fn intern_node(&mut self, variable: u32, low: BddFormula, high: BddFormula) -> BddFormula {
        if low == high {
            return low;
        }
        if high.0 & 1 == 1 {
            return !self.intern_node(variable, !low, !high);
        }
        let node = BddNode { variable, low, high };
        *self.unique_table.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            BddFormula(2 * (self.nodes.len() as u32 - 1))
        })
    }

    /// Returns `formula` with `variable` set to false, and to true. `variable` must be at or above the formula's root.
    fn compute_cofactors(&self, formula: BddFormula, variable: u32) -> (BddFormula, BddFormula) {
        match self.nodes[formula.0 as usize / 2] {
            node if node.variable != variable => (formula, formula),
            node if formula.0 & 1 == 1 => (!node.low, !node.high),
            node => (node.low, node.high),
        }
    }

    /// Returns `a && b`. If `fuel` is exhausted, returns a fresh variable, which can make a valid proof fail but never
    /// makes an invalid proof succeed.
    pub(super) fn and(&mut self, a: BddFormula, b: BddFormula) -> BddFormula {
        enum ConjunctionTask {
            Conjoin(BddFormula, BddFormula),
            BuildNode(u32, (BddFormula, BddFormula)),
        }
        if let Some(result) = try_trivial_conjunction(a, b) {
            return result;
        }
        self.fuel += FUEL_PER_OPERATION;
        let mut tasks = vec![ConjunctionTask::Conjoin(a, b)];
        let mut results = Vec::new();
        while let Some(task) = tasks.pop() {
            match task {
                ConjunctionTask::Conjoin(a, b) => {
                    let pair = (a.min(b), a.max(b));
                    if let Some(result) =
                        try_trivial_conjunction(a, b).or_else(|| self.conjunction_cache.get(&pair).copied())
                    {
                        results.push(result);
                        continue;
                    }
                    let Some(fuel) = self.fuel.checked_sub(1) else { return self.create_variable() };
                    self.fuel = fuel;
                    let variable = self.nodes[a.0 as usize / 2].variable.max(self.nodes[b.0 as usize / 2].variable);
                    let (a_low, a_high) = self.compute_cofactors(a, variable);
                    let (b_low, b_high) = self.compute_cofactors(b, variable);
                    tasks.extend([
                        ConjunctionTask::BuildNode(variable, pair),
                        ConjunctionTask::Conjoin(a_high, b_high),
                        ConjunctionTask::Conjoin(a_low, b_low),
                    ]);
                }
                ConjunctionTask::BuildNode(variable, pair) => {
                    let (Some(high), Some(low)) = (results.pop(), results.pop()) else { break };
                    let result = self.intern_node(variable, low, high);
                    self.conjunction_cache.insert(pair, result);
                    results.push(result);
                }
            }
        }
        results.pop().unwrap_or_else(|| self.create_variable())
    }

    pub(super) fn or(&mut self, a: BddFormula, b: BddFormula) -> BddFormula {
        !self.and(!a, !b)
    }

    pub(super) fn if_then_else(
        &mut self,
        condition: BddFormula,
        if_true: BddFormula,
        if_false: BddFormula,
    ) -> BddFormula {
        if if_true == if_false {
            return if_true;
        }
        let true_case = self.and(condition, if_true);
        let false_case = self.and(!condition, if_false);
        self.or(true_case, false_case)
    }
}

fn try_trivial_conjunction(a: BddFormula, b: BddFormula) -> Option<BddFormula> {
    match (a, b) {
        (TRUE, other) | (other, TRUE) => Some(other),
        _ if a == FALSE || b == FALSE || a == !b => Some(FALSE),
        _ => (a == b).then_some(a),
    }
}
