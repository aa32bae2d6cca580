//! Rewrites an expression over one row, whose names are resolved. What is not listed here is refused.

use anyhow::Result;
use sqlparser::ast::{
    AccessExpr, BinaryOperator as Op, CaseWhen, CastKind, CeilFloorKind, DataType, DateTimeField, Expr, Interval,
    Subscript, TrimWhereField, UnaryOperator, Value,
};

use super::casts::{self, convert, unify};
use super::steps::Rows;
use super::syntax::{self, Call};
use super::term::{Term, listed, sql};
use super::{functions, operators, patterns};
use crate::query::error::{WrongCall, refusal};
use crate::query::kind::Kind;

pub fn term(rows: &mut Rows, expr: &Expr) -> Result<Term> {
    let term = rewritten(rows, expr)?;
    let guard = rows.guard.as_ref().filter(|_| term.kind != Kind::Null && !syntax::ids(expr).is_empty());
    let term = guard.map_or_else(|| term.clone(), |guard| term.only_if(guard));
    rows.small(term)
}

pub fn terms<'a>(rows: &mut Rows, exprs: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Term>> {
    exprs.into_iter().map(|expr| term(rows, expr)).collect()
}

pub fn condition(rows: &mut Rows, expr: &Expr) -> Result<Term> {
    term(rows, expr).and_then(|term| convert(rows, &term, Kind::Bool))
}

fn call<'a>(rows: &mut Rows, name: &str, args: impl IntoIterator<Item = &'a Expr>) -> Result<Term> {
    match terms(rows, args) {
        // Otherwise its argument would be blamed for not being in GROUP BY.
        Err(_) if syntax::aggregates_only_in_duckdb(name) => Err(refusal(format_args!("`{name}`"))),
        args => functions::call(rows, name, &args?),
    }
}

fn negated_if(negated: bool, term: Term) -> Term {
    if negated { sql!(Kind::Bool, "(NOT {term})") } else { term }
}

fn rewritten(rows: &mut Rows, expr: &Expr) -> Result<Term> {
    Ok(match expr {
        Expr::Identifier(id) if rows.has(&id.value) => rows.plan.column(&id.value),
        Expr::Identifier(id) => return Err(WrongCall(format!("`{id}` must be in GROUP BY, or in an aggregate")).into()),
        Expr::CompoundIdentifier(_) => rows.as_it_is(expr.to_string())?,
        Expr::Nested(inner) => term(rows, inner)?,
        Expr::Value(value) => literal(&value.value)?,
        Expr::TypedString(typed) if matches!(typed.data_type, DataType::Time(..)) => rows.as_it_is(expr.to_string())?,
        Expr::TypedString(typed) => casts::cast(rows, &literal(&typed.value.value)?, &typed.data_type, false)?,
        Expr::Interval(interval) => self::interval(interval)?,
        // polars takes the literal for a column of one row, and repeats only its first value.
        Expr::Array(_) if syntax::ids(expr).is_empty() => rows.as_it_is(format!("first({expr})"))?,
        Expr::UnaryOp { op: UnaryOperator::Not, expr } => negated_if(true, condition(rows, expr)?),
        Expr::UnaryOp { op: UnaryOperator::Plus, expr } => term(rows, expr)?,
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
            let number = term(rows, expr)?;
            match number.literal.as_deref().filter(|_| number.kind.is_number()) {
                Some(text) => Term::number(&text.strip_prefix('-').map_or_else(|| format!("-{text}"), str::to_owned))?,
                None => operators::apply(rows, &number, &Op::Multiply, &Term::int(-1))?,
            }
        }
        Expr::BinaryOp { left, op, right } => {
            let (left, right) = (term(rows, left)?, term(rows, right)?);
            operators::apply(rows, &left, op, &right)?
        }
        Expr::IsNull(value) => sql!(Kind::Bool, "({} IS NULL)", term(rows, value)?),
        Expr::IsNotNull(value) => sql!(Kind::Bool, "({} IS NOT NULL)", term(rows, value)?),
        // polars gives null for null.
        Expr::IsTrue(value) => sql!(Kind::Bool, "coalesce({}, false)", condition(rows, value)?),
        Expr::IsNotFalse(value) => sql!(Kind::Bool, "coalesce({}, true)", condition(rows, value)?),
        Expr::IsFalse(value) => sql!(Kind::Bool, "(NOT coalesce({}, true))", condition(rows, value)?),
        Expr::IsNotTrue(value) => sql!(Kind::Bool, "(NOT coalesce({}, false))", condition(rows, value)?),
        Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
            let (left, right) = (term(rows, left)?, term(rows, right)?);
            negated_if(matches!(expr, Expr::IsDistinctFrom(..)), operators::apply(rows, &left, &Op::Spaceship, &right)?)
        }
        Expr::Between { expr, negated, low, high } => {
            let all = terms(rows, [&**expr, &**low, &**high]).and_then(|all| unify(rows, &all))?;
            negated_if(*negated, sql!(Kind::Bool, "({0} >= {1} AND {0} <= {2})", all[0], all[1], all[2]))
        }
        Expr::InList { expr, list, negated } => negated_if(*negated, is_in(rows, expr, list)?),
        Expr::AnyOp { left, compare_op: Op::Eq, right, .. } => match &**right {
            Expr::Array(array) => is_in(rows, left, &array.elem)?,
            list => is_any(rows, left, list)?,
        },
        Expr::Like { negated, any: false, expr: text, pattern, escape_char: None }
        | Expr::ILike { negated, any: false, expr: text, pattern, escape_char: None } => {
            let (text, pattern) = (term(rows, text)?, term(rows, pattern)?);
            negated_if(*negated, patterns::like(rows, &text, &pattern, matches!(expr, Expr::ILike { .. }))?)
        }
        Expr::RLike { negated, expr: text, pattern, .. } => {
            let text = term(rows, text).and_then(|text| convert(rows, &text, Kind::Text))?;
            negated_if(*negated, sql!(Kind::Bool, "({text} REGEXP {})", term(rows, pattern)?))
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            case(rows, operand.as_deref(), conditions, else_result.as_deref())?
        }
        Expr::Cast { kind, expr, data_type, format: None, array: false } => {
            let value = term(rows, expr)?;
            casts::cast(rows, &value, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))?
        }
        Expr::Extract { field, expr, .. } => {
            let args = [Term::text(field.to_string().trim_matches('\'')), term(rows, expr)?];
            functions::call(rows, "date_part", &args)?
        }
        Expr::Floor { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call(rows, "floor", [&**expr])?
        }
        Expr::Ceil { expr, field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) } => {
            call(rows, "ceil", [&**expr])?
        }
        Expr::Position { expr, r#in } => call(rows, "strpos", [&**r#in, &**expr])?,
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            call(rows, "substr", [&**expr, &**from].into_iter().chain(substring_for.as_deref()))?
        }
        Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "trim",
            };
            call(rows, name, [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()))?
        }
        Expr::CompoundFieldAccess { root, access_chain } => match &access_chain[..] {
            [AccessExpr::Subscript(Subscript::Index { index })] => call(rows, "array_get", [&**root, index])?,
            _ => return Err(refusal(format_args!("`{expr}`"))),
        },
        Expr::Function(function) => {
            let found = Call::of(function)?;
            let is_of_rows = "row_number rank dense_rank lag lead first_value last_value unnest columns"
                .split(' ')
                .any(|name| name == found.name);
            if is_of_rows || function.over.is_some() || syntax::aggregates(&found.name) {
                return Err(refusal(format_args!("`{}` in this place", found.name)));
            }
            if !found.is_plain() {
                return Err(refusal(format_args!("`{function}`")));
            }
            match (found.name.as_str(), &found.args[..]) {
                ("if", &[test, yes, no]) => {
                    case(rows, None, &[CaseWhen { condition: test.clone(), result: yes.clone() }], Some(no))?
                }
                (name @ ("coalesce" | "ifnull"), args) => coalesce(rows, name, args)?,
                (name, args) => call(rows, name, args.iter().copied())?,
            }
        }
        _ => return Err(refusal(format_args!("`{expr}`"))),
    })
}

fn literal(value: &Value) -> Result<Term> {
    Ok(match value {
        Value::Null => Term::null(),
        Value::Boolean(truth) => sql!(Kind::Bool, "{truth}"),
        Value::Number(text, false) => Term::number(text)?,
        Value::SingleQuotedString(text) => Term::text(text),
        Value::DollarQuotedString(text) => Term::text(&text.value),
        _ => return Err(refusal(format_args!("the literal `{value}`"))),
    })
}

fn interval(interval: &Interval) -> Result<Term> {
    let amount = if let Expr::Value(value) = &*interval.value { literal(&value.value)?.literal } else { None };
    let is_plain = interval.last_field.is_none() && interval.leading_precision.is_none();
    let unit = interval.leading_field.as_ref().map(|unit| format!(" {unit}")).unwrap_or_default();
    let amount = amount.filter(|_| is_plain).ok_or_else(|| refusal(format_args!("`{interval}`")))?;
    Term::interval(&(amount + &unit))
}

fn is_in(rows: &mut Rows, value: &Expr, list: &[Expr]) -> Result<Term> {
    let all = terms(rows, [value].into_iter().chain(list)).and_then(|all| unify(rows, &all))?;
    let value = rows.column(&all[0])?;
    let (mut literals, mut tests) = (Vec::new(), Vec::new());
    for item in &all[1..] {
        let double = item.literal.as_ref().filter(|_| item.kind == Kind::Double).and_then(|text| text.parse().ok());
        match (item.as_int(), double.filter(|number: &f64| number.is_normal())) {
            (Some(number), _) if number > i64::MIN => literals.push(number.to_string()),
            (_, Some(number)) => literals.push(format!("{number:.17e}")),
            _ if item.as_text().is_some() => literals.push(item.sql.clone()),
            _ => tests.push(operators::apply(rows, &value, &Op::Eq, item)?),
        }
    }
    tests.extend((!literals.is_empty()).then(|| sql!(Kind::Bool, "({value} IN ({}))", literals.join(", "))));
    // polars takes too long to plan one long chain.
    while tests.len() > 1 {
        let any = |some: &[Term]| rows.small(sql!(Kind::Bool, "({})", listed(some, " OR ")));
        tests = tests.chunks(16).map(any).collect::<Result<_>>()?;
    }
    Ok(tests.pop().unwrap_or_else(|| sql!(Kind::Bool, "false")))
}

/// `= ANY`. Unlike `array_contains`, it is null where a null in the list may be the value.
fn is_any(rows: &mut Rows, value: &Expr, list: &Expr) -> Result<Term> {
    let (value, list) = (term(rows, value)?, term(rows, list).and_then(|list| rows.column(&list))?);
    if list.kind != Kind::Other {
        return Err(refusal("`ANY` of anything but a list"));
    }
    let is_found = functions::call(rows, "array_contains", &[list.clone(), value.clone()])?;
    let is_absent =
        format!("coalesce(array_length({list}), 0) = 0 OR ({value} IS NOT NULL AND NOT array_contains({list}, NULL))");
    Ok(sql!(Kind::Bool, "(CASE WHEN {is_found} THEN true WHEN {is_absent} THEN false END)"))
}

/// Whether a value can make it fail, as by an overflow or in a cast.
fn can_fail(expr: &Expr) -> bool {
    syntax::contains(expr, |node| match node {
        Expr::BinaryOp { op, .. } => {
            !matches!(op, Op::And | Op::Or | Op::Divide | Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq)
        }
        other => matches!(other, Expr::Cast { .. } | Expr::Function(_)),
    })
}

/// Rewrites the alternatives of a `CASE` or a `coalesce` in turn. polars computes each in every row, so one that can
/// fail gets nulls for its operands in the rows that do not reach it.
struct Alternatives {
    /// Holds where none has been taken yet.
    is_open: Term,
    is_guarded: bool,
}

impl Alternatives {
    fn new<'a>(rows: &Rows, mut later: impl Iterator<Item = &'a Expr>) -> Self {
        let is_open = rows.guard.clone().unwrap_or_else(|| sql!(Kind::Bool, "true"));
        Alternatives { is_open, is_guarded: later.any(can_fail) }
    }

    /// Of use only in the open rows in which `test` holds.
    fn term(&self, rows: &mut Rows, expr: &Expr, test: Option<&Term>) -> Result<Term> {
        if !self.is_guarded || !can_fail(expr) {
            return term(rows, expr);
        }
        let guard = rows.small(sql!(Kind::Bool, "({})", listed([&self.is_open].into_iter().chain(test), " AND ")))?;
        let around = rows.guard.replace(guard);
        let term = term(rows, expr);
        rows.guard = around;
        term
    }

    fn close(&mut self, rows: &mut Rows, test: &Term) -> Result<()> {
        if self.is_guarded {
            self.is_open = rows.small(sql!(Kind::Bool, "({} AND NOT coalesce({test}, false))", self.is_open))?;
        }
        Ok(())
    }
}

fn coalesce(rows: &mut Rows, name: &str, args: &[&Expr]) -> Result<Term> {
    let (mut alternatives, mut values) = (Alternatives::new(rows, args.iter().skip(1).copied()), Vec::new());
    for arg in args {
        let value = alternatives.term(rows, arg, None)?;
        alternatives.close(rows, &sql!(Kind::Bool, "({value} IS NOT NULL)"))?;
        values.push(value);
    }
    functions::call(rows, name, &values)
}

fn case(rows: &mut Rows, operand: Option<&Expr>, branches: &[CaseWhen], otherwise: Option<&Expr>) -> Result<Term> {
    let operand = operand.map(|operand| term(rows, operand)).transpose()?;
    let later = branches.iter().flat_map(|branch| [&branch.condition, &branch.result]).chain(otherwise).skip(1);
    let (mut alternatives, mut tests, mut results) = (Alternatives::new(rows, later), Vec::new(), Vec::new());
    for branch in branches {
        let test = alternatives.term(rows, &branch.condition, None)?;
        let test = match &operand {
            Some(operand) => operators::apply(rows, operand, &Op::Eq, &test)?,
            None => convert(rows, &test, Kind::Bool)?,
        };
        results.push(alternatives.term(rows, &branch.result, Some(&test))?);
        alternatives.close(rows, &test)?;
        tests.push(test);
    }
    results.extend(otherwise.map(|expr| alternatives.term(rows, expr, None)).transpose()?);
    let results = unify(rows, &results)?;
    let cases = tests.iter().zip(&results).map(|(test, result)| format!("WHEN {test} THEN {result}"));
    let rest = results.get(tests.len()).map(|result| format!("ELSE {result}"));
    Ok(sql!(results[0].kind, "(CASE {} END)", listed(cases.chain(rest), " ")))
}
