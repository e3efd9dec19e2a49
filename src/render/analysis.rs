//! What a template may read, call and include, found from its syntax tree without running it.
//!
//! It errs toward more: a name counts as read wherever it stands, and as local if anything in the template sets it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use minijinja::Value;
use minijinja::machinery::Span;
use minijinja::machinery::ast::{self, BinOpKind, CallArg, Expr, Stmt, UnaryOpKind};

use super::estimate::Guess;
use super::functions::Function;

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
    walker.statement(template);
    walker.found
}

/// It is one `{{ expression }}` and nothing else.
pub(super) fn is_sole(template: &Stmt) -> bool {
    matches!(template, Stmt::Template(template) if matches!(template.children[..], [Stmt::EmitExpr(_)]))
}

#[derive(Default)]
struct Walker {
    found: Analysis,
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

    fn statement(&mut self, statement: &Stmt) {
        match statement {
            Stmt::Template(template) => self.body(&template.children),
            Stmt::Block(block) => self.body(&block.body),
            Stmt::EmitRaw(_) | Stmt::Continue(_) | Stmt::Break(_) => {}
            Stmt::EmitExpr(emit) => drop(self.expression(&emit.expr)),
            Stmt::Do(call) => drop(self.call(&call.call)),
            Stmt::ForLoop(each) => self.for_loop(each),
            Stmt::IfCond(choice) => {
                let test = self.expression(&choice.expr);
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
                let filter = this.expression(filter);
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
            self.assign(part, value.clone().get(Guess::Const(index.into())));
        }
    }

    fn opaque<'e>(&mut self, operands: impl IntoIterator<Item = &'e Expr<'e>>) -> Guess {
        Guess::Opaque(operands.into_iter().map(|operand| self.expression(operand)).collect())
    }

    fn expression(&mut self, expression: &Expr) -> Guess {
        match expression {
            Expr::Const(constant) => Guess::Const(constant.value.clone()),
            Expr::Var(var) => {
                let at = self.at(var.span());
                self.name(var.id).reads.push(at);
                Guess::Var(var.id.into())
            }
            Expr::GetAttr(get) => self.get(&get.expr, Guess::Const(get.name.into()), get.span()),
            Expr::GetItem(get) => {
                let key = self.expression(&get.subscript_expr);
                self.get(&get.expr, key, get.span())
            }
            Expr::Call(call) => self.call(call),
            Expr::BinOp(operation) => self.binary(operation),
            Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => self.expression(&unary.expr).not(),
            Expr::UnaryOp(unary) => self.opaque([&unary.expr]),
            Expr::Compare(chain) => self.opaque(chain.ops.iter().map(|link| &link.expr).chain([&chain.expr])),
            Expr::Slice(slice) => {
                self.opaque([&slice.start, &slice.stop, &slice.step].into_iter().flatten().chain([&slice.expr]))
            }
            Expr::IfExpr(choice) => {
                let test = self.expression(&choice.test_expr);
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
        self.expression(from).get(key)
    }

    fn binary(&mut self, operation: &ast::BinOp) -> Guess {
        let left = self.expression(&operation.left);
        let right = match operation.op {
            BinOpKind::ScAnd => self.branch(left.clone(), |this| this.expression(&operation.right)),
            BinOpKind::ScOr => self.branch(left.clone().not(), |this| this.expression(&operation.right)),
            _ => self.expression(&operation.right),
        };
        let is_boolean = |side: &Guess| matches!(side, Guess::Const(value) if value.kind() == Value::from(true).kind());
        let both = Box::new([left, right]);
        self.found.wants_booleans |= both.iter().any(is_boolean);
        match operation.op {
            BinOpKind::Concat => Guess::Concat(both),
            BinOpKind::Add => Guess::Add(both),
            BinOpKind::ScAnd => Guess::Until(false, both),
            BinOpKind::ScOr => Guess::Until(true, both),
            BinOpKind::Eq => Guess::Equal(both),
            BinOpKind::Ne => Guess::Equal(both).not(),
            _ => Guess::Opaque((both as Box<[Guess]>).into_vec()),
        }
    }

    fn helper(&mut self, sort: &'static str, name: &str, on: Option<&Expr>, args: &[CallArg], span: Span) -> Guess {
        let at = self.at(span);
        self.found.helpers.entry((sort, name.to_owned())).or_insert(at);
        self.found.wants_booleans |= matches!(name, "tojson" | "true" | "false" | "boolean" | "sameas");
        let operands = self.opaque(on.into_iter().chain(args.iter().map(argument)));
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
            Expr::GetAttr(method) => self.expression(&method.expr),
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
        Guess::Opaque(operands)
    }
}

fn argument<'e>(argument: &'e CallArg<'e>) -> &'e Expr<'e> {
    match argument {
        CallArg::Pos(value) | CallArg::Kwarg(_, value) | CallArg::PosSplat(value) | CallArg::KwargSplat(value) => value,
    }
}
