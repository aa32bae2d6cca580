//! Walks and takes apart expressions of the syntax tree.

use std::ops::ControlFlow;

use anyhow::Result;
use sqlparser::ast::{
    BinaryOperator, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, OrderByExpr, Query, Value, VisitMut, VisitorMut,
};

use super::term::Term;
use crate::query::error::refusal;

const AGGREGATES: &str = "any_value arg_max arg_min array_agg avg corr count covar covar_pop covar_samp first \
    group_concat last list listagg max max_by mean median min min_by quantile_cont quantile_disc stddev stddev_samp \
    stdev stdev_samp string_agg sum total var var_samp variance";

/// DuckDB's other aggregates, which are not rewritten.
const OTHER_AGGREGATES: &str = "approx_count_distinct approx_quantile approx_top_k arbitrary arg_max_null \
    arg_min_null argmax argmin bit_and bit_or bit_xor bitstring_agg bool_and bool_or count_if countif entropy favg \
    fsum geomean geometric_mean histogram histogram_exact kahan_sum kurtosis kurtosis_pop mad mode product quantile \
    regr_avgx regr_avgy regr_count regr_intercept regr_r2 regr_slope regr_sxx regr_sxy regr_syy reservoir_quantile \
    sem skewness stddev_pop sumkahan var_pop wavg weighted_avg";

struct Walk<F> {
    visit: F,
    /// How deep the walk is in a part that it leaves alone.
    skipped: usize,
}

impl<F: FnMut(&mut Expr) -> Result<bool>> VisitorMut for Walk<F> {
    type Break = anyhow::Error;

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        match if self.skipped > 0 { Ok(true) } else { (self.visit)(expr) } {
            Ok(is_done) => self.skipped += usize::from(is_done),
            Err(error) => return ControlFlow::Break(error),
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Self::Break> {
        self.skipped = self.skipped.saturating_sub(1);
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.skipped += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Self::Break> {
        self.skipped -= 1;
        ControlFlow::Continue(())
    }
}

/// Visits an expression from the top down, but not its subqueries, nor the parts of a node for which `visit` is true.
pub fn walk(expr: &mut Expr, visit: impl FnMut(&mut Expr) -> Result<bool>) -> Result<()> {
    expr.visit(&mut Walk { visit, skipped: 0 }).break_value().map_or(Ok(()), Err)
}

/// What `pick` gives for the nodes of an expression, outside its subqueries.
pub fn gather<T>(expr: &Expr, pick: impl Fn(&Expr) -> Option<T>) -> Vec<T> {
    let mut found = Vec::new();
    let _ = walk(&mut expr.clone(), |node| {
        found.extend(pick(node));
        Ok(false)
    });
    found
}

pub fn contains(expr: &Expr, is_it: impl Fn(&Expr) -> bool) -> bool {
    !gather(expr, |node| is_it(node).then_some(())).is_empty()
}

/// The nodes that `is_it`, each once.
pub fn distinct(exprs: &[&mut Expr], is_it: impl Fn(&Expr) -> bool) -> Vec<Expr> {
    let mut found = Vec::new();
    for node in exprs.iter().flat_map(|expr| gather(expr, |node| is_it(node).then(|| node.clone()))) {
        if !found.contains(&node) {
            found.push(node);
        }
    }
    found
}

/// Puts each of the columns in the place of its node.
pub fn replace(exprs: &mut [&mut Expr], nodes: &[Expr], columns: &[Term]) -> Result<()> {
    exprs.iter_mut().try_for_each(|expr| {
        walk(expr, |node| {
            let Some(place) = nodes.iter().position(|known| known == node) else { return Ok(false) };
            *node = reference(&columns[place]);
            Ok(true)
        })
    })
}

/// The ids of the columns that an expression reads, once its names are resolved.
pub fn ids(expr: &Expr) -> Vec<String> {
    gather(expr, |node| match node {
        Expr::Identifier(id) => Some(id.value.clone()),
        Expr::CompoundIdentifier(path) => Some(path[0].value.clone()),
        _ => None,
    })
}

pub fn reference(column: &Term) -> Expr {
    Expr::Identifier(Ident::new(&column.sql))
}

pub fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// The operands of a chain of `AND`.
pub fn conjuncts(expr: Expr) -> Vec<Expr> {
    let (mut found, mut rest) = (Vec::new(), vec![expr]);
    while let Some(expr) = rest.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => rest.extend([*right, *left]),
            other => found.push(other),
        }
    }
    found
}

pub fn name_of(function: &Function) -> String {
    function.name.to_string().replace('"', "").to_lowercase()
}

pub fn is_call_of(expr: &Expr, name: &str) -> bool {
    matches!(expr, Expr::Function(function) if name_of(function) == name)
}

pub fn aggregates(name: &str) -> bool {
    AGGREGATES.split(' ').any(|known| known == name)
}

pub fn aggregates_only_in_duckdb(name: &str) -> bool {
    OTHER_AGGREGATES.split(' ').any(|known| known == name)
}

pub fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if function.over.is_none() && aggregates(&name_of(function)))
}

pub fn is_window(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(function) if function.over.is_some())
}

/// A call of a function, in the forms that are rewritten.
pub struct Call<'a> {
    /// In lower case.
    pub name: String,
    /// None for `*`.
    pub args: Vec<&'a Expr>,
    pub is_distinct: bool,
    pub order: &'a [OrderByExpr],
    pub limit: Option<&'a Expr>,
    pub filter: Option<&'a Expr>,
}

impl<'a> Call<'a> {
    pub fn of(function: &'a Function) -> Result<Self> {
        let (name, filter) = (name_of(function), function.filter.as_deref());
        let refused = |form: &dyn std::fmt::Display| Err(refusal(format_args!("`{name}` with `{form}`")));
        if !function.within_group.is_empty() {
            return refused(&"WITHIN GROUP");
        }
        if let Some(treatment) = &function.null_treatment {
            return refused(treatment);
        }
        let mut call = Call { name: name.clone(), args: vec![], is_distinct: false, order: &[], limit: None, filter };
        let list = match (&function.parameters, &function.args) {
            (FunctionArguments::None, FunctionArguments::None) => return Ok(call),
            (FunctionArguments::None, FunctionArguments::List(list)) => list,
            _ => return refused(&function.args),
        };
        call.is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for arg in &list.args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => call.args.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if list.args.len() == 1 => {}
                other => return refused(other),
            }
        }
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(order) => call.order = order,
                FunctionArgumentClause::Limit(limit) => call.limit = Some(limit),
                other => return refused(other),
            }
        }
        Ok(call)
    }

    /// Whether it has nothing but arguments.
    pub fn is_plain(&self) -> bool {
        !self.is_distinct && self.order.is_empty() && self.limit.is_none() && self.filter.is_none()
    }
}

/// A key of an `ORDER BY`. DuckDB puts nulls last in both directions, and polars first when it descends.
pub fn sort_key(column: &Term, key: &OrderByExpr) -> String {
    let direction = if key.options.asc == Some(false) { "DESC" } else { "ASC" };
    format!("{column} {direction} NULLS {}", if key.options.nulls_first == Some(true) { "FIRST" } else { "LAST" })
}

pub fn is_subquery(expr: &Expr) -> bool {
    matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. })
}
