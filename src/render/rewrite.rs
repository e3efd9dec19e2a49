//! Writes a template out again in the form that MiniJinja runs.
//!
//! MiniJinja has no hook for its operators, so each one becomes a call of a function in `library`, which holds it to
//! the budget and to the dialect: `a + b` becomes `a|_add(b)`. Nothing that can look inside a value is left for
//! MiniJinja to do by itself. The result has Jinja's usual markers, and all whitespace already trimmed.

use std::fmt::Write;
use std::ops::Range;

use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, Stmt, UnaryOpKind};

use super::nesting::MAX_NAME;
use super::syntax::Syntax;
use super::{Dialect, library};

/// Starts the name of an attribute that spells, in hexadecimal, the lookup which it stands for. MiniJinja names an
/// undefined value by its attributes, so this is how an error gets back the words that the template used.
pub(super) const LABEL: &str = "at_";
const MAX_LABEL: usize = 100;
/// Folding constants takes MiniJinja quadratic time in a chain of `and` or `or`, so a long one is cut into groups.
const GROUP: usize = 64;

/// How tightly an expression binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Choice,
    Or,
    And,
    Not,
    Filter,
    Atom,
}

#[derive(Debug, Default)]
pub(super) struct Rewritten {
    pub text: String,
    /// For each expression, where it ends in `text` and its range in the original. An inner one comes first.
    origins: Vec<(u32, Range<u32>)>,
}

impl Rewritten {
    /// The range in the original of what MiniJinja reports at `range`.
    pub fn origin(&self, range: Range<usize>) -> Option<Range<usize>> {
        let index = self.origins.partition_point(|(end, _)| (*end as usize) < range.end);
        let same_end = self.origins[index..].iter().take_while(|(end, _)| *end as usize == range.end);
        let (_, origin) = same_end.last().or(self.origins.get(index)).or(self.origins.last())?;
        Some(origin.start as usize..origin.end as usize)
    }
}

/// `in_yaml` is for a template that is written in YAML, where Ansible gives a backslash in `{{ }}` no meaning.
pub(super) fn rewrite(tree: &Stmt, source: &str, syntax: &Syntax, in_yaml: bool) -> Rewritten {
    let mut writer = Writer { source, syntax, in_yaml, keeps_backslashes: false, out: Rewritten::default() };
    writer.statement(tree);
    writer.out
}

struct Writer<'a> {
    source: &'a str,
    syntax: &'a Syntax,
    in_yaml: bool,
    keeps_backslashes: bool,
    out: Rewritten,
}

impl<'a> Writer<'a> {
    fn put(&mut self, text: &str) -> &mut Self {
        self.out.text.push_str(text);
        self
    }

    fn quoted(&mut self, text: &str) -> &mut Self {
        self.put("\"").put(&text.replace('\\', "\\\\").replace('"', "\\\"")).put("\"")
    }

    fn written(&self, span: Span) -> &'a str {
        self.source.get(span.start_offset as usize..span.end_offset as usize).unwrap_or_default()
    }

    fn separated<T>(&mut self, items: impl IntoIterator<Item = T>, by: &str, mut each: impl FnMut(&mut Self, T)) {
        for (index, item) in items.into_iter().enumerate() {
            each(self.put(if index > 0 { by } else { "" }), item);
        }
    }

    /// Ends the tag that is open, and writes what is inside the statement.
    fn body(&mut self, statements: &[Stmt]) -> &mut Self {
        self.put(" %}");
        statements.iter().for_each(|statement| self.statement(statement));
        self
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => template.children.iter().for_each(|child| self.statement(child)),
            Stmt::EmitRaw(raw) => {
                self.raw(self.newline_after_raw_tag(raw.raw));
                self.raw(raw.raw);
            }
            Stmt::EmitExpr(emit) => {
                self.keeps_backslashes = self.in_yaml && self.syntax.dialect == Dialect::Ansible;
                self.put("{{ ").any(&emit.expr).put(" }}");
                self.keeps_backslashes = false;
            }
            Stmt::IfCond(choice) => self.put("{% if ").branches(choice),
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::Set(set) => {
                let attributes = self.put("{% set ").target(&set.target);
                self.put(" = ").any(&set.expr).put(" %}").set_attributes(&attributes);
            }
            Stmt::SetBlock(set) => {
                let attributes = self.put("{% set ").target(&set.target);
                if let Some(filter) = &set.filter {
                    self.put(" | ").any(filter);
                }
                self.body(&set.body).put("{% endset %}").set_attributes(&attributes);
            }
            Stmt::WithBlock(with) => {
                self.put("{% with ").separated(&with.assignments, ", ", |this, (target, value)| {
                    this.target(target);
                    this.put(" = ").any(value);
                });
                self.body(&with.body).put("{% endwith %}");
            }
            Stmt::AutoEscape(block) => {
                self.put("{% autoescape ").any(&block.enabled).body(&block.body).put("{% endautoescape %}");
            }
            Stmt::FilterBlock(block) => {
                self.put("{% filter ").any(&block.filter).body(&block.body).put("{% endfilter %}");
            }
            Stmt::Block(block) => {
                self.put("{% block ").put(block.name).put(if block.required { " required" } else { "" });
                self.body(&block.body).put("{% endblock %}");
            }
            Stmt::Extends(extends) => {
                self.put("{% extends ").whole(&extends.name).put(" %}");
            }
            Stmt::Include(include) => {
                self.put("{% include ").whole(&include.name);
                self.put(if include.ignore_missing { " ignore missing %}" } else { " %}" });
            }
            Stmt::Import(import) => {
                self.put("{% import ").whole(&import.expr).put(" as ").any(&import.name);
                self.put(" %}{% if ").any(&import.name).put("|_built %}{% endif %}");
            }
            Stmt::FromImport(import) => {
                self.put("{% from ").whole(&import.expr).put(" import ");
                self.separated(&import.names, ", ", |this, (name, alias)| {
                    this.any(name).put(" as ").any(alias.as_ref().unwrap_or(name));
                });
                self.put(" %}");
            }
            Stmt::Macro(definition) => {
                self.put("{% macro ").put(definition.name).parameters(definition);
                self.body(&definition.body).put("{% endmacro %}");
            }
            Stmt::CallBlock(block) => {
                self.put("{% call").parameters(&block.macro_decl).put(" ").call(&block.call);
                self.body(&block.macro_decl.body).put("{% endcall %}");
            }
            Stmt::Do(call) => {
                self.put("{% do ").call(&call.call).note(range_of(call.span())).put(" %}");
            }
            Stmt::Continue(_) => self.out.text.push_str("{% continue %}"),
            Stmt::Break(_) => self.out.text.push_str("{% break %}"),
        }
    }

    /// With `trim_blocks`, MiniJinja drops the newline after `{% raw %}`, which Jinja keeps. `text` is in the source.
    fn newline_after_raw_tag(&self, text: &str) -> &'a str {
        let offset = text.as_ptr().addr().wrapping_sub(self.source.as_ptr().addr());
        let before = self.source.get(..offset).unwrap_or_default();
        let tag = before.strip_suffix("\r\n").or(before.strip_suffix('\n')).unwrap_or_default();
        let markers = &self.syntax.delimiters;
        let inside = tag.strip_suffix(markers.marker(3)).and_then(|tag| tag.trim_end().strip_suffix("raw"));
        let is_raw = inside.is_some_and(|tag| tag.trim_end().trim_end_matches(['-', '+']).ends_with(markers.marker(2)));
        if is_raw { &before[tag.len()..] } else { "" }
    }

    fn raw(&mut self, text: &str) {
        let converted = self.syntax.newline.map(|newline| text.replace("\r\n", "\n").replace('\n', newline));
        let text = converted.as_deref().unwrap_or(text);
        if text.ends_with('{') || ["{{", "{%", "{#"].iter().any(|marker| text.contains(marker)) {
            self.put("{{ ").quoted(text).put("|safe }}");
        } else {
            self.put(text);
        }
    }

    fn branches(&mut self, mut choice: &ast::IfCond) {
        loop {
            self.expression(&choice.expr, Rank::Or).body(&choice.true_body);
            let [Stmt::IfCond(next)] = &choice.false_body[..] else { break };
            self.put("{% elif ");
            choice = next;
        }
        self.otherwise(&choice.false_body).put("{% endif %}");
    }

    fn otherwise(&mut self, body: &[Stmt]) -> &mut Self {
        if body.is_empty() { self } else { self.put("{% else").body(body) }
    }

    fn for_loop(&mut self, each: &ast::ForLoop) {
        self.put("{% for ").target(&each.target);
        self.put(" in ").iterated(&each.iter);
        if let Some(filter) = &each.filter_expr {
            self.put(" if ").any(filter);
        }
        self.put(if each.recursive { " recursive" } else { "" });
        self.body(&each.body).otherwise(&each.else_body).put("{% endfor %}");
    }

    fn iterated(&mut self, over: &Expr) -> &mut Self {
        self.expression(over, Rank::Atom).put("._each().value").note(extent(over))
    }

    fn parameters(&mut self, definition: &ast::Macro) -> &mut Self {
        let required = definition.args.len() - definition.defaults.len();
        self.put("(").separated(definition.args.iter().enumerate(), ", ", |this, (index, name)| {
            this.any(name);
            if let Some(default) = index.checked_sub(required) {
                this.put("=").any(&definition.defaults[default]);
            }
        });
        self.put(")")
    }

    /// Writes what is assigned to. An attribute of a namespace gets a local in its place, and is given back.
    fn target<'t>(&mut self, target: &'t Expr<'t>) -> Vec<&'t Expr<'t>> {
        let mut attributes = Vec::new();
        self.target_part(target, &mut attributes);
        attributes
    }

    fn target_part<'t>(&mut self, target: &'t Expr<'t>, attributes: &mut Vec<&'t Expr<'t>>) {
        match target {
            Expr::List(list) => {
                self.put("(");
                for item in &list.items {
                    self.target_part(item, attributes);
                    self.put(",");
                }
                self.put(")");
            }
            Expr::GetAttr(_) => {
                self.put(&format!("_attribute_{}", attributes.len()));
                attributes.push(target);
            }
            name => {
                self.any(name);
            }
        }
    }

    fn set_attributes(&mut self, attributes: &[&Expr]) {
        for (index, target) in attributes.iter().enumerate() {
            if let Expr::GetAttr(get) = target {
                self.put("{% if ").expression(&get.expr, Rank::Atom).put("|_set(").quoted(get.name);
                self.put(&format!(", _attribute_{index})")).note(extent(target)).put(" %}{% endif %}");
            }
        }
    }

    fn note(&mut self, origin: Range<u32>) -> &mut Self {
        self.out.origins.push((self.out.text.len() as u32, origin));
        self
    }

    fn any(&mut self, expression: &Expr) -> &mut Self {
        self.expression(expression, Rank::Choice)
    }

    /// For a value that MiniJinja will hash or search by itself.
    fn whole(&mut self, expression: &Expr) -> &mut Self {
        if is_short_text(expression) {
            return self.any(expression);
        }
        self.expression(expression, Rank::Filter).put("|_whole").note(extent(expression))
    }

    /// Writes an expression where one of rank `least` or tighter may stand.
    fn expression(&mut self, expression: &Expr, least: Rank) -> &mut Self {
        let is_bare = rank(expression) >= least;
        self.put(if is_bare { "" } else { "(" });
        match expression {
            Expr::Var(var) => self.put(var.id).put(if var.id == "loop" { "|_built" } else { "" }),
            Expr::Const(constant) => self.constant(constant),
            Expr::GetAttr(_) | Expr::GetItem(_) => self.lookup(expression),
            Expr::Call(call) => self.call(call),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => self.unary(unary),
            Expr::BinOp(operation) => self.binary(operation),
            Expr::Compare(chain) => self.comparisons(chain),
            Expr::IfExpr(choice) => self.choice(choice),
            Expr::Filter(filter) => {
                if let Some(subject) = &filter.expr {
                    self.expression(subject, Rank::Filter).put("|");
                }
                self.put(library::short_name(filter.name)).arguments(&filter.args, "")
            }
            Expr::Test(test) => {
                self.expression(&test.expr, Rank::Filter).put(" is ");
                self.put(library::short_name(test.name)).arguments(&test.args, "")
            }
            Expr::List(list) => self.items("[", &list.items, "]|_built"),
            Expr::Tuple(tuple) => self.items("(", &tuple.items, ")|_built"),
            Expr::Map(map) => {
                self.put("{").separated(map.keys.iter().zip(&map.values), ", ", |this, (key, value)| {
                    this.whole(key).put(": ").any(value);
                });
                self.put("}|_built")
            }
        };
        self.note(range_of(expression.span())).put(if is_bare { "" } else { ")" })
    }

    fn constant(&mut self, constant: &ast::Spanned<ast::Const>) -> &mut Self {
        let written = self.written(constant.span());
        match constant.value.as_str() {
            Some(_) if self.keeps_backslashes && written.contains('\\') => self.quoted(&written[1..written.len() - 1]),
            Some(text) => self.quoted(text),
            None => self.put(written),
        }
    }

    fn items(&mut self, open: &str, items: &[Expr], close: &str) -> &mut Self {
        self.put(open);
        for item in items {
            self.any(item).put(",");
        }
        self.put(close)
    }

    /// What an attribute is taken from, or a method is called on.
    fn receiver(&mut self, receiver: &Expr) -> &mut Self {
        match receiver {
            Expr::Var(var) => self.put(var.id).note(range_of(var.span())),
            other => self.expression(other, Rank::Atom),
        }
    }

    fn lookup(&mut self, lookup: &Expr) -> &mut Self {
        let is_strict = self.syntax.dialect == Dialect::Default;
        match lookup {
            Expr::GetAttr(get) if is_strict => return self.receiver(&get.expr).put(".").put(get.name),
            Expr::GetItem(get)
                if is_strict && is_short_text(&get.subscript_expr) && !has_digit(&get.subscript_expr) =>
            {
                return self.receiver(&get.expr).put("[").any(&get.subscript_expr).put("]");
            }
            Expr::GetAttr(get) => self.receiver(&get.expr).put("._at(").quoted(get.name),
            Expr::GetItem(get) => self.receiver(&get.expr).put("._at(").any(&get.subscript_expr),
            _ => return self,
        };
        let range = extent(lookup);
        self.put(")").note(range.clone()).put(".").put(LABEL);
        let label = self.source.as_bytes().get(range.start as usize..range.end as usize).unwrap_or_default();
        for byte in label.iter().take(MAX_LABEL) {
            write!(self.out.text, "{byte:02x}").ok();
        }
        self
    }

    fn call(&mut self, call: &ast::Call) -> &mut Self {
        match &call.expr {
            Expr::Var(var) if var.id == "loop" => self.put("loop").arguments(&call.args, "._each().value"),
            Expr::Var(var) => self.put(var.id).arguments(&call.args, ""),
            Expr::GetAttr(method) => {
                // `loop.changed` keeps its arguments and compares them.
                let guard = if method.name == "changed" { "|_copy" } else { "" };
                self.receiver(&method.expr).put(".").put(method.name).arguments(&call.args, guard)
            }
            other => self.put("(").expression(other, Rank::Filter).put("|_built)").arguments(&call.args, ""),
        }
    }

    fn arguments(&mut self, arguments: &[CallArg], guard: &str) -> &mut Self {
        let least = if guard.is_empty() { Rank::Choice } else { Rank::Atom };
        self.put("(").separated(arguments, ", ", |this, argument| {
            match argument {
                CallArg::Pos(value) => this.expression(value, least).put(guard),
                CallArg::Kwarg(name, value) => this.put(name).put("=").expression(value, least).put(guard),
                CallArg::PosSplat(values) => this.put("*").expression(values, Rank::Filter).put("|_copy"),
                CallArg::KwargSplat(values) => this.put("**").expression(values, Rank::Filter).put("|_copy"),
            };
        });
        self.put(")")
    }

    fn slice(&mut self, slice: &ast::Slice) -> &mut Self {
        self.expression(&slice.expr, Rank::Filter).put("|_slice(");
        self.separated([&slice.start, &slice.stop, &slice.step], ", ", |this, bound| {
            match bound {
                Some(bound) => this.any(bound),
                None => this.put("none"),
            };
        });
        self.put(")")
    }

    fn unary(&mut self, unary: &ast::UnaryOp) -> &mut Self {
        if matches!(unary.op, UnaryOpKind::Neg) {
            return match &unary.expr {
                Expr::Const(constant) if constant.value.is_number() => self.put("-").any(&unary.expr),
                other => self.expression(other, Rank::Filter).put("|_neg"),
            };
        }
        // A third `not` undoes the second.
        let mut operand = &unary.expr;
        let mut is_negated = true;
        while let Expr::UnaryOp(inner) = operand
            && matches!(inner.op, UnaryOpKind::Not)
        {
            operand = &inner.expr;
            is_negated = !is_negated;
        }
        self.put(if is_negated { "not " } else { "not not " }).expression(operand, Rank::Filter)
    }

    fn binary(&mut self, operation: &ast::BinOp) -> &mut Self {
        let is_text = |side: &Expr| matches!(side, Expr::Const(constant) if constant.value.as_str().is_some());
        let name = match operation.op {
            BinOpKind::ScOr => return self.chain(operation, " or ", Rank::Or),
            BinOpKind::ScAnd => return self.chain(operation, " and ", Rank::And),
            BinOpKind::Mul if is_text(&operation.left) || is_text(&operation.right) => "|_repeat(",
            BinOpKind::Mul => "|_mul(",
            BinOpKind::Add => "|_add(",
            BinOpKind::Sub => "|_sub(",
            BinOpKind::Div => "|_div(",
            BinOpKind::FloorDiv => "|_floor_div(",
            BinOpKind::Rem => "|_rem(",
            BinOpKind::Pow => "|_pow(",
            BinOpKind::Concat => "|_concat(",
            BinOpKind::Eq => "|_eq(",
            BinOpKind::Ne => "|_ne(",
            BinOpKind::Lt => "|_lt(",
            BinOpKind::Lte => "|_le(",
            BinOpKind::Gt => "|_gt(",
            BinOpKind::Gte => "|_ge(",
            BinOpKind::In => "|_in(",
        };
        self.expression(&operation.left, Rank::Filter).put(name).any(&operation.right).put(")")
    }

    fn chain(&mut self, operation: &ast::BinOp, word: &str, own: Rank) -> &mut Self {
        let mut operands = vec![&operation.right];
        let mut first = &operation.left;
        while let Expr::BinOp(inner) = first
            && rank(first) == own
        {
            operands.push(&inner.right);
            first = &inner.left;
        }
        operands.push(first);
        operands.reverse();
        let is_long = operands.len() > GROUP;
        let least = if own == Rank::Or { Rank::And } else { Rank::Not };
        self.separated(operands.chunks(GROUP), word, |this, group| {
            this.put(if is_long { "(" } else { "" }).separated(group, word, |this, operand| {
                this.expression(operand, least);
            });
            this.put(if is_long { ")" } else { "" });
        });
        self
    }

    /// `a < b < c` stops at the first link that is false, and works out `b` only once.
    fn comparisons(&mut self, chain: &ast::Compare) -> &mut Self {
        let mut first = Some(&chain.expr);
        self.separated(chain.ops.chunks(GROUP), " and ", |this, group| {
            this.put("(").separated(group, " and ", |this, link| {
                match first.take() {
                    Some(left) => this.expression(left, Rank::Filter),
                    None => this.put("none|_last_linked"),
                };
                this.put("|_link(").quoted(comparison_name(link.op)).put(", ").any(&link.expr).put(")");
            });
            this.put(")");
        });
        self
    }

    fn choice(&mut self, choice: &ast::IfExpr) -> &mut Self {
        self.expression(&choice.true_expr, Rank::Or).put(" if ").expression(&choice.test_expr, Rank::Or);
        match &choice.false_expr {
            Some(otherwise) => self.put(" else ").any(otherwise),
            None => self,
        }
    }
}

fn comparison_name(comparison: CompareOpKind) -> &'static str {
    match comparison {
        CompareOpKind::Eq => "eq",
        CompareOpKind::Ne => "ne",
        CompareOpKind::Lt => "lt",
        CompareOpKind::Lte => "le",
        CompareOpKind::Gt => "gt",
        CompareOpKind::Gte => "ge",
        CompareOpKind::In => "in",
        CompareOpKind::NotIn => "not in",
    }
}

fn rank(expression: &Expr) -> Rank {
    match expression {
        Expr::IfExpr(_) => Rank::Choice,
        Expr::Compare(_) => Rank::And,
        Expr::BinOp(operation) if matches!(operation.op, BinOpKind::ScOr) => Rank::Or,
        Expr::BinOp(operation) if matches!(operation.op, BinOpKind::ScAnd) => Rank::And,
        Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => Rank::Not,
        Expr::Var(var) if var.id != "loop" => Rank::Atom,
        Expr::Const(constant) if !constant.value.is_number() => Rank::Atom,
        Expr::GetAttr(_) | Expr::GetItem(_) | Expr::Call(_) => Rank::Atom,
        _ => Rank::Filter,
    }
}

fn is_short_text(expression: &Expr) -> bool {
    matches!(expression, Expr::Const(constant) if constant.value.as_str().is_some_and(|text| text.len() <= MAX_NAME))
}

/// Such a key may have to find a number.
fn has_digit(key: &Expr) -> bool {
    matches!(key, Expr::Const(constant) if constant.value.to_string().contains(|letter: char| letter.is_ascii_digit()))
}

fn range_of(span: Span) -> Range<u32> {
    span.start_offset..span.end_offset
}

/// The range of a chain of lookups. MiniJinja's span has only its last two links.
pub(super) fn extent(expression: &Expr) -> Range<u32> {
    let inner = std::iter::successors(Some(expression), |outer| match outer {
        Expr::GetAttr(get) => Some(&get.expr),
        Expr::GetItem(get) => Some(&get.expr),
        Expr::Call(call) => Some(&call.expr),
        _ => None,
    });
    let start = inner.take(MAX_LABEL).map(|link| link.span().start_offset).min();
    start.unwrap_or_default()..expression.span().end_offset
}

#[cfg(test)]
mod tests {
    use minijinja::{Environment, UndefinedBehavior, context, machinery};

    use super::super::engine::Engine;
    use super::super::{Delimiters, budget, mutable};
    use super::*;

    /// Each `_` is another expression. None mixes text with numbers, where the results are meant to differ.
    const SHAPES: &str = "_ + _;_ - _;_ * _;_ // _;_ % _;-_;(_);(_);not _;_ and _;_ or _;_ if _ else _;_ < _;_ <= _ < _;\
        _ == _;_ != _;_ in [_, _];_ not in l;l[_];[_, _][0];l[_:] | length;{'k': _}.k;_ | abs;_ | default(_);\
        (_ is odd);(_ is not eq(_));[_, _] | sum;m.a;dict(a=_)['a']";

    fn expression(random: &mut fastrand::Rng, depth: usize) -> String {
        if depth == 0 {
            return random.choice(["0", "1", "2", "7", "n", "m['a']"]).unwrap().to_owned();
        }
        let shapes: Vec<_> = SHAPES.split(';').collect();
        let mut text = String::new();
        for letter in random.choice(shapes).unwrap().chars() {
            let inner = random.usize(..depth);
            text += &if letter == '_' { expression(random, inner) } else { letter.to_string() };
        }
        text
    }

    #[test]
    fn a_rewritten_expression_means_what_it_meant() {
        let mut plain = Environment::new();
        plain.set_undefined_behavior(UndefinedBehavior::Strict);
        let engine = Engine::new(Dialect::Default, Default::default());
        let syntax = Syntax::new(&Delimiters::default(), Dialect::Default);
        let vars = context! { n => 3, l => vec![5, 0, 1], m => context! { a => 4 } };
        let mut random = fastrand::Rng::with_seed(1);
        let mut compared = 0;
        for _ in 0..2000 {
            let source = format!("{{{{ [{}] }}}}", expression(&mut random, 4));
            let Ok(expected) = plain.render_str(&source, vars.clone()) else { continue };
            let tree = machinery::parse(&source, "test", syntax.config().unwrap()).unwrap();
            let rewritten = rewrite(&tree, &source, &syntax, false).text;
            let render = || engine.env.render_str(&rewritten, vars.clone()).map_err(|error| error.to_string());
            assert_eq!(budget::metered(|| mutable::scoped(false, render)).0, Ok(expected), "{source}\n{rewritten}");
            compared += 1;
        }
        assert!(compared > 1000, "only {compared} expressions had a value");
    }
}
