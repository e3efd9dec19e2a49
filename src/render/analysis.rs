//! What a template may read, call and include, found from its syntax tree without running it.
//!
//! It errs toward more: a name counts as read wherever it stands, and as local if anything in the template sets it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use minijinja::Value;
use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Stmt, UnaryOpKind};

use super::functions::Function;
use super::guess::{Guess, MAX_STEPS};
use super::{library, rewrite};

/// A template of more pieces than this is no name or path, so what it gives is not followed.
const MAX_PIECES: usize = 12;

#[derive(Debug, Default)]
pub(super) struct Analysis {
    pub names: BTreeMap<Arc<str>, Name>,
    /// What the template sets each of its own names to.
    pub locals: BTreeMap<String, Vec<Guess>>,
    pub calls: Vec<Call>,
    pub includes: Vec<Include>,
    pub branches: Vec<Branch>,
    /// Names of filters and tests, after the word `filter` or `test`.
    pub helpers: BTreeMap<(&'static str, String), At>,
    /// It compares with a boolean or writes JSON, where the spelling `True` would be wrong.
    pub wants_booleans: bool,
    /// It calls a method such as `append`.
    pub changes_values: bool,
    pub conditions: Vec<(Condition, At)>,
    /// The two sides of each `==`, `!=` and `in`.
    pub comparisons: Vec<(Rc<[Guess; 2]>, At)>,
    /// What it gives, if it is only a few pieces of text and expressions.
    pub output: Option<Guess>,
}

/// A var, or a part of one, that is taken for true or false.
#[derive(Debug)]
pub(super) struct Condition {
    pub tested: Guess,
    /// It is compared with `true` or `false`.
    pub is_compared: bool,
}

#[derive(Clone, Debug)]
pub(super) struct At {
    pub range: Range<usize>,
    /// The innermost branch that it is in.
    pub under: Option<usize>,
}

#[derive(Debug, Default)]
pub(super) struct Name {
    pub reads: Vec<At>,
    /// Those of `reads` that take one attribute from it.
    pub attributes: Vec<(String, At)>,
    /// For each of `reads`, the chain of constant keys that is looked up in it there.
    pub paths: Vec<Vec<String>>,
    /// How many of `reads` call it.
    pub called: usize,
    /// Something tests whether it or an attribute of it is defined, or gives one a default.
    pub optional: bool,
}

#[derive(Debug)]
pub(super) struct Call {
    pub function: Function,
    pub argument: Guess,
    /// It has more than its first argument.
    pub qualified: bool,
    pub at: At,
}

#[derive(Debug)]
pub(super) struct Include {
    pub name: Guess,
    pub optional: bool,
    pub at: At,
}

/// A part that runs only if `test` is true.
#[derive(Debug)]
pub(super) struct Branch {
    pub test: Guess,
    pub under: Option<usize>,
}

pub(super) fn analyse(template: &Stmt) -> Analysis {
    let mut walker = Walker::default();
    match template {
        Stmt::Template(template) if template.children.len() <= MAX_PIECES => {
            let pieces: Vec<Guess> = template.children.iter().map(|child| walker.piece(child)).collect();
            walker.found.output = pieces.into_iter().reduce(|first, next| Guess::Concat([first, next].into()));
        }
        _ => walker.statement(template),
    }
    walker.found
}

/// It is one `{{ expression }}` and nothing else.
pub(super) fn is_sole(template: &Stmt) -> bool {
    matches!(template, Stmt::Template(template) if matches!(template.children[..], [Stmt::EmitExpr(_)]))
}

#[derive(Default)]
struct Walker {
    found: Analysis,
    /// Of the expression that is being walked.
    depth: usize,
    under: Option<usize>,
}

impl Walker {
    fn at(&self, span: Span) -> At {
        At { range: span.start_offset as usize..span.end_offset as usize, under: self.under }
    }

    fn name(&mut self, name: &str) -> &mut Name {
        self.found.names.entry(name.into()).or_default()
    }

    fn branch<T>(&mut self, test: Guess, walk: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.under.replace(self.found.branches.len());
        self.found.branches.push(Branch { test, under: outer });
        let result = walk(self);
        self.under = outer;
        result
    }

    fn body(&mut self, statements: &[Stmt]) {
        statements.iter().for_each(|statement| self.statement(statement));
    }

    /// Walks a statement, and tells what it prints.
    fn piece(&mut self, statement: &Stmt) -> Guess {
        match statement {
            Stmt::EmitRaw(text) => Guess::Const(Value::from(text.raw.to_string())),
            Stmt::EmitExpr(emit) => self.expression(&emit.expr),
            other => {
                self.statement(other);
                Guess::unknown()
            }
        }
    }

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => self.body(&template.children),
            Stmt::Block(block) => self.body(&block.body),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
            Stmt::EmitExpr(emit) => drop(self.expression(&emit.expr)),
            Stmt::Do(call) => drop(self.call(&call.call)),
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::IfCond(choice) => {
                let test = self.condition(&choice.expr);
                self.branch(test.clone(), |this| this.body(&choice.true_body));
                self.branch(test.not(), |this| this.body(&choice.false_body));
            }
            Stmt::WithBlock(with) => {
                with.assignments.iter().for_each(|(target, value)| self.set(target, value));
                self.body(&with.body);
            }
            Stmt::Set(set) => self.set(&set.target, &set.expr),
            Stmt::SetBlock(set) => {
                self.assign(&set.target, Guess::unknown());
                self.opaque(&set.filter);
                self.body(&set.body);
            }
            Stmt::AutoEscape(block) => {
                self.expression(&block.enabled);
                self.body(&block.body);
            }
            Stmt::FilterBlock(block) => {
                self.expression(&block.filter);
                self.body(&block.body);
            }
            Stmt::Extends(extends) => self.include(&extends.name, false),
            Stmt::Include(include) => self.include(&include.name, include.ignore_missing),
            Stmt::Import(import) => {
                self.include(&import.expr, false);
                self.assign(&import.name, Guess::Macro);
            }
            Stmt::FromImport(import) => {
                self.include(&import.expr, false);
                import.names.iter().for_each(|(name, alias)| self.assign(alias.as_ref().unwrap_or(name), Guess::Macro));
            }
            Stmt::Macro(definition) => self.definition(definition),
            Stmt::CallBlock(block) => {
                self.call(&block.call);
                self.definition(&block.macro_decl);
            }
        }
    }

    fn for_loop(&mut self, each: &ast::ForLoop) {
        let over = self.expression(&each.iter);
        self.assign(&each.target, Guess::Each(over.clone().into()));
        self.branch(over.clone(), |this| match &each.filter_expr {
            Some(filter) => {
                let filter = this.condition(filter);
                this.branch(filter, |this| this.body(&each.body));
            }
            None => this.body(&each.body),
        });
        self.branch(over.not(), |this| this.body(&each.else_body));
    }

    fn definition(&mut self, definition: &ast::Macro) {
        self.found.locals.entry(definition.name.to_owned()).or_default().push(Guess::Macro);
        definition.args.iter().for_each(|argument| self.assign(argument, Guess::unknown()));
        self.branch(Guess::unknown(), |this| {
            this.opaque(&definition.defaults);
            this.body(&definition.body);
        });
    }

    fn include(&mut self, name: &Expr, optional: bool) {
        let include = Include { name: self.expression(name), optional, at: self.at(name.span()) };
        self.found.includes.push(include);
    }

    fn set(&mut self, target: &Expr, value: &Expr) {
        let value = self.expression(value);
        self.assign(target, value);
    }

    fn assign(&mut self, target: &Expr, value: Guess) {
        let parts = match target {
            Expr::Var(var) => return self.found.locals.entry(var.id.to_owned()).or_default().push(value),
            Expr::List(list) => &list.items,
            Expr::Tuple(tuple) => &tuple.items,
            other => return drop(self.expression(other)),
        };
        for (index, part) in parts.iter().enumerate() {
            let value =
                if self.depth < MAX_STEPS { value.clone().get(Guess::Const(index.into())) } else { Guess::unknown() };
            self.depth += 1;
            self.assign(part, value);
            self.depth -= 1;
        }
    }

    fn opaque<'e>(&mut self, operands: impl IntoIterator<Item = &'e Expr<'e>>) -> Guess {
        Guess::Opaque(operands.into_iter().map(|operand| self.expression(operand)).collect())
    }

    /// An expression whose truth decides something.
    fn condition(&mut self, expression: &Expr) -> Guess {
        let guess = match expression {
            Expr::BinOp(operation) => self.nested(|this| this.binary(operation, true)),
            other => self.expression(other),
        };
        match (expression, &guess) {
            (Expr::Filter(filter), Guess::Opaque(operands)) if matches!(filter.name, "default" | "d") => {
                filter.expr.iter().zip(operands.first()).for_each(|(on, guess)| self.tested(on, guess, false));
            }
            _ => self.tested(expression, &guess, false),
        }
        guess
    }

    fn tested(&mut self, expression: &Expr, guess: &Guess, is_compared: bool) {
        if matches!(expression, Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_)) {
            let range = rewrite::extent(expression);
            let at = At { range: range.start as usize..range.end as usize, under: self.under };
            self.found.conditions.push((Condition { tested: guess.clone(), is_compared }, at));
        }
    }

    /// No estimate goes deeper than its steps, and a guess that did could overflow the stack when it is dropped.
    fn nested(&mut self, walk: impl FnOnce(&mut Self) -> Guess) -> Guess {
        self.depth += 1;
        let guess = walk(self);
        self.depth -= 1;
        if self.depth < MAX_STEPS { guess } else { Guess::unknown() }
    }

    fn expression(&mut self, expression: &Expr) -> Guess {
        self.nested(|this| this.guess(expression))
    }

    fn guess(&mut self, expression: &Expr) -> Guess {
        match expression {
            Expr::Const(constant) => Guess::Const(constant.value.clone()),
            Expr::Var(var) => {
                let at = self.at(var.span());
                let name = self.name(var.id);
                name.reads.push(at);
                name.paths.push(Vec::new());
                Guess::Var(var.id.into())
            }
            Expr::GetAttr(get) => self.get(&get.expr, Guess::Const(get.name.into()), get.span()),
            Expr::GetItem(get) => {
                let key = self.expression(&get.subscript_expr);
                self.get(&get.expr, key, get.span())
            }
            Expr::Call(call) => self.call(call),
            Expr::BinOp(operation) => self.binary(operation, false),
            Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => self.condition(&unary.expr).not(),
            Expr::UnaryOp(unary) => self.opaque([&unary.expr]),
            Expr::Compare(chain) => self.opaque(chain.ops.iter().map(|link| &link.expr).chain([&chain.expr])),
            Expr::Slice(slice) => {
                self.opaque([&slice.start, &slice.stop, &slice.step].into_iter().flatten().chain([&slice.expr]))
            }
            Expr::IfExpr(choice) => {
                let test = self.condition(&choice.test_expr);
                let then = self.branch(test.clone(), |this| this.expression(&choice.true_expr));
                let otherwise = choice.false_expr.as_ref();
                let otherwise = self.branch(test.not(), |this| otherwise.map(|value| this.expression(value)));
                Guess::Any([then].into_iter().chain(otherwise).collect())
            }
            Expr::Filter(filter) => {
                self.helper("filter", filter.name, filter.expr.as_ref(), &filter.args, filter.span())
            }
            Expr::Test(test) => self.helper("test", test.name, Some(&test.expr), &test.args, test.span()),
            Expr::List(list) => Guess::List(list.items.iter().map(|item| self.expression(item)).collect()),
            Expr::Tuple(tuple) => Guess::List(tuple.items.iter().map(|item| self.expression(item)).collect()),
            Expr::Map(map) => self.opaque(map.keys.iter().chain(&map.values)),
        }
    }

    fn get(&mut self, from: &Expr, key: Guess, span: Span) -> Guess {
        if let (Expr::Var(var), Guess::Const(key)) = (from, &key) {
            let at = At { range: var.span().start_offset as usize..span.end_offset as usize, under: self.under };
            self.name(var.id).attributes.extend(key.as_str().map(|key| (key.to_owned(), at)));
        }
        let guess = self.expression(from).get(key);
        // The var at the root of a chain is walked last, so its latest path is this one.
        if let Some((name, path)) = guess.constant_path()
            && let Some(latest) = self.name(name).paths.last_mut()
        {
            *latest = path;
        }
        guess
    }

    fn binary(&mut self, operation: &ast::Spanned<ast::BinOp>, is_condition: bool) -> Guess {
        let is_logical = matches!(operation.op, BinOpKind::ScAnd | BinOpKind::ScOr);
        let left = if is_logical { self.condition(&operation.left) } else { self.expression(&operation.left) };
        let right = |this: &mut Self| match is_logical && is_condition {
            true => this.condition(&operation.right),
            false => this.expression(&operation.right),
        };
        let right = match operation.op {
            BinOpKind::ScAnd => self.branch(left.clone(), right),
            BinOpKind::ScOr => self.branch(left.clone().not(), right),
            _ => right(self),
        };
        let is_boolean = |side: &Guess| matches!(side, Guess::Const(value) if value.kind() == Value::from(true).kind());
        let both = Rc::new([left, right]);
        self.found.wants_booleans |= both.iter().any(is_boolean);
        if matches!(operation.op, BinOpKind::Eq | BinOpKind::Ne | BinOpKind::In) {
            self.found.comparisons.push((both.clone(), self.at(operation.left.span())));
            if is_boolean(&both[1]) {
                self.tested(&operation.left, &both[0], true);
            }
        }
        match operation.op {
            BinOpKind::Concat => Guess::Concat(both),
            BinOpKind::Add => Guess::Add(both),
            BinOpKind::ScAnd => Guess::Until(false, both),
            BinOpKind::ScOr => Guess::Until(true, both),
            BinOpKind::Eq => Guess::Equal(both),
            BinOpKind::Ne => Guess::Equal(both).not(),
            _ => Guess::Opaque(both),
        }
    }

    fn helper(&mut self, sort: &'static str, name: &str, on: Option<&Expr>, args: &[CallArg], span: Span) -> Guess {
        let name = library::short_name(name);
        let at = self.at(span);
        self.found.helpers.entry((sort, name.to_owned())).or_insert(at.clone());
        let called = match name {
            "map" => Some(("filter", 0)),
            "select" | "reject" => Some(("test", 0)),
            "selectattr" | "rejectattr" => Some(("test", 1)),
            _ => None,
        };
        if let Some((sort, position)) = called
            && let Some(CallArg::Pos(Expr::Const(called))) = args.get(position)
            && let Some(called) = called.value.as_str()
        {
            self.found.helpers.entry((sort, library::short_name(called).to_owned())).or_insert(at);
        }
        self.found.wants_booleans |= matches!(name, "tojson" | "true" | "false" | "boolean" | "sameas");
        let operands = self.opaque(on.into_iter().chain(args.iter().map(argument)));
        if let (Some(on), Guess::Opaque(operands), "ternary" | "true" | "false") = (on, &operands, name) {
            self.tested(on, &operands[0], name != "ternary");
        }
        if matches!(name, "default" | "d" | "defined" | "undefined") {
            let subject = match on {
                Some(Expr::GetAttr(get)) => Some(&get.expr),
                Some(Expr::GetItem(get)) => Some(&get.expr),
                other => other,
            };
            if let Some(Expr::Var(var)) = subject {
                self.name(var.id).optional = true;
            }
        }
        match (name, operands) {
            ("defined", Guess::Opaque(operands)) => Guess::Defined(Guess::Any(operands).into()),
            (_, operands) => operands,
        }
    }

    fn call(&mut self, call: &ast::Spanned<ast::Call>) -> Guess {
        // A method takes its object whole.
        let callee = match &call.expr {
            Expr::GetAttr(method) => {
                self.found.changes_values |= library::CHANGING_METHODS.contains(&method.name);
                self.expression(&method.expr)
            }
            function => self.expression(function),
        };
        let mut operands: Vec<_> = call.args.iter().map(|arg| self.expression(argument(arg))).collect();
        if let Expr::Var(var) = &call.expr {
            self.name(var.id).called += 1;
            if let Some(function) = Function::named(var.id) {
                let first = operands.first().filter(|_| matches!(call.args[0], CallArg::Pos(_)));
                let range = var.span().start_offset as usize..call.span().end_offset as usize;
                self.found.calls.push(Call {
                    function,
                    argument: first.cloned().unwrap_or_else(Guess::unknown),
                    qualified: operands.len() > 1,
                    at: At { range, under: self.under },
                });
            }
        }
        operands.push(callee);
        Guess::Opaque(operands.into())
    }
}

fn argument<'e>(argument: &'e CallArg<'e>) -> &'e Expr<'e> {
    match argument {
        CallArg::Pos(value) | CallArg::Kwarg(_, value) | CallArg::PosSplat(value) | CallArg::KwargSplat(value) => value,
    }
}
