//! Rewriting an expression so that its operators go through [`super::numeric`], since MiniJinja cannot overload them,
//! and its reads of the body through [`super::body_usage`].

use minijinja::Error;
use minijinja::machinery::ast::{BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};
use minijinja::machinery::parse_expr;

use super::body_usage::{BODY_USAGE_FILTER, BodyUsage};
use super::numeric::{LITERAL_FILTER, NEGATION, OPERATOR_FILTER, SUBSCRIPT_FILTER};
use super::{BODY_BYTES, create_error};
use crate::json::is_json_number;

/// A chained comparison repeats its inner operands, so nested ones grow exponentially.
const MAX_REWRITTEN_BYTES: usize = 64 << 10;

/// The expression `source` with `a + b` as `a|OPERATOR_FILTER('+', b)`, and so on, and the code of each value that it slices.
pub(super) fn rewrite_expression(source: &str) -> Result<(String, Vec<String>), Error> {
    let mut printer = Printer { source, output: String::new(), sliced_values: Vec::new() };
    printer.print_as(&parse_expr(source)?, BodyUsage::Length);
    if printer.output.len() > MAX_REWRITTEN_BYTES {
        return Err(create_error("it nests too many chained comparisons"));
    }
    Ok((printer.output, printer.sliced_values))
}

struct Printer<'a> {
    source: &'a str,
    output: String,
    sliced_values: Vec<String>,
}

fn get_symbol(operator: BinOpKind) -> &'static str {
    match operator {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::In => "in",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::ScAnd => " and ",
        BinOpKind::ScOr => " or ",
        BinOpKind::Concat => " ~ ",
    }
}

fn get_comparison_symbol(operator: CompareOpKind) -> &'static str {
    match operator {
        CompareOpKind::Eq => "==",
        CompareOpKind::Ne => "!=",
        CompareOpKind::Lt => "<",
        CompareOpKind::Lte => "<=",
        CompareOpKind::Gt => ">",
        CompareOpKind::Gte => ">=",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}

fn is_response_body(expr: &Expr<'_>) -> bool {
    let (parent, is_body) = match expr {
        Expr::GetAttr(access) => (&access.expr, access.name == "body"),
        Expr::GetItem(access) => (&access.expr, access.subscript_expr.as_const() == Some("body".into())),
        _ => return false,
    };
    is_body && matches!(parent, Expr::Var(variable) if variable.id == "response")
}

impl<'a> Printer<'a> {
    fn write(&mut self, text: &str) -> &mut Self {
        self.output.push_str(text);
        self
    }

    fn get_source(&self, expr: &Expr<'_>) -> &'a str {
        let span = expr.span();
        self.source.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default()
    }

    /// The text of a literal that is a JSON number with a fraction or an exponent.
    fn get_decimal_literal(&self, expr: &Expr<'_>) -> Option<&'a str> {
        let is_float = matches!(expr, Expr::Const(constant) if !constant.value.is_integer());
        Some(self.get_source(expr)).filter(|text| is_float && is_json_number(text))
    }

    fn print(&mut self, expr: &Expr<'_>) -> &mut Self {
        self.print_as(expr, BodyUsage::Json)
    }

    /// Prints `expr` so that a filter can follow it. `usage` is how the enclosing expression reads its value.
    fn print_as(&mut self, expr: &Expr<'_>, usage: BodyUsage) -> &mut Self {
        match expr {
            _ if self.output.len() > MAX_REWRITTEN_BYTES => self,
            _ if is_response_body(expr) => {
                self.write(&format!("(response.body|{BODY_USAGE_FILTER}({}))", usage as usize))
            }
            Expr::Var(variable) => self.write(variable.id),
            Expr::Const(_) => match self.get_decimal_literal(expr) {
                Some(text) => self.print_decimal("", text),
                None => self.write(self.get_source(expr)),
            },
            Expr::UnaryOp(unary) => match (&unary.op, self.get_decimal_literal(&unary.expr)) {
                (UnaryOpKind::Not, _) => {
                    self.write("(not ").print_as(&unary.expr, BodyUsage::Length).write(")")
                }
                (UnaryOpKind::Neg, Some(text)) => self.print_decimal("-", text),
                (UnaryOpKind::Neg, None) => self.print(&unary.expr).open_operator(NEGATION).write("0)"),
            },
            Expr::BinOp(binary) => match (binary.op, get_symbol(binary.op)) {
                (BinOpKind::ScAnd | BinOpKind::ScOr, symbol) => {
                    self.write("(").print_chain(expr, symbol, usage).write(")")
                }
                (BinOpKind::Concat, symbol) => {
                    self.write("(").print_chain(expr, symbol, BodyUsage::Text).write(")")
                }
                (_, symbol) => self.print_operation(&binary.left, symbol, &binary.right),
            },
            Expr::Compare(chain) => {
                let mut left = &chain.expr;
                self.write("(true");
                for comparison in &chain.ops {
                    self.write(" and ").print_operation(
                        left,
                        get_comparison_symbol(comparison.op),
                        &comparison.expr,
                    );
                    left = &comparison.expr;
                }
                self.write(")")
            }
            Expr::IfExpr(choice) => {
                self.write("(")
                    .print_as(&choice.true_expr, usage)
                    .write(" if ")
                    .print_as(&choice.test_expr, BodyUsage::Length);
                if let Some(false_expr) = &choice.false_expr {
                    self.write(" else ").print_as(false_expr, usage);
                }
                self.write(")")
            }
            Expr::Filter(filter) => {
                match &filter.expr {
                    Some(input) if filter.name == "b64encode" && is_response_body(input) => {
                        self.write(BODY_BYTES)
                    }
                    Some(input) if matches!(filter.name, "default" | "d") => self.print_as(input, usage),
                    Some(input) => self.print_as(input, BodyUsage::from_function(filter.name)),
                    None => self,
                };
                self.write("|").write(filter.name).print_arguments(&filter.args)
            }
            Expr::Test(test) => {
                self.write("(")
                    .print_as(&test.expr, BodyUsage::from_function(test.name))
                    .write(" is ")
                    .write(test.name);
                self.print_arguments(&test.args).write(")")
            }
            Expr::GetAttr(access) => self.print_primary(&access.expr).write(".").write(access.name),
            Expr::GetItem(access) => {
                self.print_primary(&access.expr).write("[").print_key(&access.subscript_expr).write("]")
            }
            Expr::Slice(slice) => {
                let start = self.output.len();
                self.print_primary(&slice.expr);
                self.sliced_values.push(self.output[start..].into());
                self.write("[").print_optional(&slice.start).write(":");
                self.print_optional(&slice.stop).write(":").print_optional(&slice.step).write("]")
            }
            Expr::Call(call) => self.print_primary(&call.expr).print_arguments(&call.args),
            Expr::List(list) => self.write("[").print_items(&list.items).write("]"),
            Expr::Tuple(tuple) => self.write("(").print_items(&tuple.items).write(")"),
            Expr::Map(map) => {
                self.write("{");
                for (key, value) in map.keys.iter().zip(&map.values) {
                    self.print_key(key).write(":").print(value).write(",");
                }
                self.write("}")
            }
        }
    }

    fn print_operation(&mut self, left: &Expr<'_>, symbol: &str, right: &Expr<'_>) -> &mut Self {
        let is_membership = symbol.ends_with("in");
        let left_usage = if is_membership { BodyUsage::Text } else { BodyUsage::from_comparison(right) };
        self.print_as(left, left_usage)
            .open_operator(symbol)
            .print_as(right, BodyUsage::from_comparison(left))
            .write(")")
    }

    fn print_decimal(&mut self, sign: &str, text: &str) -> &mut Self {
        self.write("'").write(sign).write(text).write("'|").write(LITERAL_FILTER).write("()")
    }

    fn open_operator(&mut self, symbol: &str) -> &mut Self {
        self.write("|").write(OPERATOR_FILTER).write("('").write(symbol).write("',")
    }

    /// Prints `a and b and c` with no inner parentheses, of which the parser allows a limited depth.
    fn print_chain(&mut self, expr: &Expr<'_>, symbol: &str, usage: BodyUsage) -> &mut Self {
        match expr {
            Expr::BinOp(binary) if get_symbol(binary.op) == symbol => {
                self.print_chain(&binary.left, symbol, usage).write(symbol).print_as(&binary.right, usage)
            }
            _ => self.print_as(expr, usage),
        }
    }

    /// Prints `expr` so that an attribute, a subscript or arguments can follow it.
    fn print_primary(&mut self, expr: &Expr<'_>) -> &mut Self {
        match expr {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Slice(_) | Expr::Call(_) => {
                self.print(expr)
            }
            _ => self.write("(").print(expr).write(")"),
        }
    }

    fn print_key(&mut self, expr: &Expr<'_>) -> &mut Self {
        match expr {
            Expr::Const(_) => self.write(self.get_source(expr)),
            _ => self.print(expr).write("|").write(SUBSCRIPT_FILTER).write("()"),
        }
    }

    fn print_optional(&mut self, expr: &Option<Expr<'_>>) -> &mut Self {
        expr.iter().fold(self, |printer, expr| printer.print(expr))
    }

    fn print_items(&mut self, items: &[Expr<'_>]) -> &mut Self {
        items.iter().fold(self, |printer, item| printer.print(item).write(","))
    }

    fn print_arguments(&mut self, arguments: &[CallArg<'_>]) -> &mut Self {
        self.write("(");
        for argument in arguments {
            match argument {
                CallArg::Pos(value) => self.print(value),
                CallArg::Kwarg(name, value) => self.write(name).write("=").print(value),
                CallArg::PosSplat(value) => self.write("*").print(value),
                CallArg::KwargSplat(value) => self.write("**").print(value),
            }
            .write(",");
        }
        self.write(")")
    }
}
