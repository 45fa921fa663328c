//! Walks a statement, bodies of code included, and decides what each of its tokens becomes.

use std::borrow::Cow;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use memchr::memchr2_iter;

use super::hole::{Hole, Source};
use super::lexer::{Lexeme, Lexer, Shape, Style, Tokens, is_name_byte};
use super::literal::{self, Site};
use super::parse::Reading;
use super::rewrite::Edit;
use super::routine::Routine;
use super::surroundings::Surroundings;
use super::token::{self, Meaning};
use super::types::Type;
use super::{Fault, MAX_SCRIPT_BYTES, MAX_TOKENS, TemporaryTable, Value, bind, declared};

#[derive(Clone, Copy)]
pub(super) enum Pass<'a> {
    /// Only parameters of type `sql`, which must be in place before the script is split for good.
    Splice,
    /// All the others. Nothing in these ranges is a token, since they were spliced in.
    Values(&'a [Range<usize>]),
}

pub(super) struct Substituter<'a> {
    reading: Reading<'a>,
    pub pass: Pass<'a>,
    /// The random stem of the tags given to dollar quotes that hold a token, so that no value can close one.
    pub fence: String,
    /// How many more bytes values may add to the script.
    budget: usize,
    /// How many more tokens and precautions it may have.
    allowance: usize,
    /// The names of tokens that this statement has declared for itself.
    pub declared: Vec<String>,
    edits: Vec<Edit>,
    /// Edits that are made only if the statement turns out to have a token.
    pub precautions: Vec<Edit>,
    pub tables: Vec<TemporaryTable>,
    table_names: HashSet<String>,
}

/// A token and what it stands for.
pub(super) struct Found<'a> {
    pub range: Range<usize>,
    text: &'a str,
    /// For a hole, this only shows the type, and whether the value would fit.
    pub value: Cow<'a, Value>,
    pub source: Option<Source>,
}

impl Found<'_> {
    pub fn refuse(&self, why: &str) -> Fault {
        Fault::new(self.range.start, format!("{} {why}", self.text))
    }
}

impl<'a> Substituter<'a> {
    pub fn new(reading: Reading<'a>, pass: Pass<'a>, script_bytes: usize) -> Self {
        let budget = MAX_SCRIPT_BYTES.saturating_sub(script_bytes);
        Self {
            reading,
            pass,
            fence: String::new(),
            budget,
            allowance: MAX_TOKENS,
            declared: Vec::new(),
            edits: Vec::new(),
            precautions: Vec::new(),
            tables: Vec::new(),
            table_names: HashSet::new(),
        }
    }

    /// The edits to one statement, in order.
    pub fn edits(&mut self, statement: &Lexer<'a>) -> Result<Vec<Edit>, Fault> {
        if !may_hold_token(statement, statement.at..statement.text.len(), true) {
            return Ok(Vec::new());
        }
        if statement.rules.declares_names {
            self.declared = declared::variables(statement);
        }
        let mut dollar_quotes = Vec::new();
        let mut pending = vec![(statement.clone(), 0)];
        while let Some((code, depth)) = pending.pop() {
            for (quote, is_code) in self.walk(code, depth > 0)? {
                if is_code && depth == Routine::MAX_DEPTH {
                    return Err(Fault::new(quote.start, format!("bodies of code are nested more than {depth} deep")));
                }
                pending.extend(is_code.then(|| (statement.within(quote.inside()), depth + 1)));
                dollar_quotes.push((quote, depth));
            }
        }
        let (mut edits, precautions) = (std::mem::take(&mut self.edits), std::mem::take(&mut self.precautions));
        if !edits.is_empty() {
            if matches!(self.pass, Pass::Values(_)) {
                refuse_unreadable(statement, edits[0].range.start)?;
            }
            self.count(precautions.len(), statement.at)?;
            edits.extend(precautions);
        }
        let order = |edit: &Edit| (edit.range.start, edit.range.end);
        edits.sort_by_key(order);
        let mut tags = Vec::new();
        for (quote, depth) in dollar_quotes {
            let inside = quote.inside();
            let first = edits.get(edits.partition_point(|edit| edit.range.start < inside.start));
            if first.is_some_and(|edit| edit.range.start < inside.end) {
                if self.fence.is_empty() {
                    self.fence = format!("q{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
                }
                let tag = format!("${}_{depth}$", self.fence);
                tags.extend([quote.start..inside.start, inside.end..quote.end()].map(|old| Edit::text(old, &tag)));
            }
        }
        edits.extend(tags);
        edits.sort_by_key(order);
        Ok(edits)
    }

    /// One level of code. Returns the dollar quotes that may hold tokens, and whether each is code to walk next.
    fn walk(&mut self, mut lexer: Lexer<'a>, in_body: bool) -> Result<Vec<(Lexeme<'a>, bool)>, Fault> {
        let mut dollar_quotes = Vec::new();
        let mut around = Surroundings::new(in_body, lexer.rules);
        let mut routine = None::<Routine<'a>>;
        while let Some(lexeme) = lexer.next() {
            if routine.as_ref().is_none_or(|routine| lexeme.start >= routine.end) {
                routine = Routine::at(&lexeme, &lexer);
            }
            let body_of = routine.as_ref().filter(|routine| routine.body.is_some_and(|it| it.start == lexeme.start));
            let has_token = || may_hold_token(&lexer, lexeme.inside(), lexer.tokens == Tokens::PerRow);
            let is_its_own = || {
                self.declared.iter().any(|name| name == lexeme.text)
                    || declared::is_a_name(&lexeme, around.previous.as_ref(), &lexer)
            };
            let (edits, is_conditional) =
                (self.edits.len(), lexer.marker.is_some() && matches!(self.pass, Pass::Values(_)));
            match (lexeme.shape, body_of) {
                (Shape::Word | Shape::Number | Shape::Symbol(_) | Shape::Delimiter | Shape::Marker, _) => {}
                (Shape::Token, _) if lexer.rules.declares_names && is_its_own() => {}
                (Shape::Token, _) if is_conditional && lexeme.text.starts_with('?') => {
                    return Err(in_a_comment(lexeme.start));
                }
                (Shape::Token, _) if lexeme.text.starts_with('?') => self.check_bound(&lexeme, in_body)?,
                (Shape::Token, _) if token::is_table(lexeme.text) => self.table(&lexer, &lexeme)?,
                (Shape::Token, _) => self.bare(&lexer, &lexeme, &mut around, body_of.is_some())?,
                (Shape::String(Style::Dollar), _) if !has_token() => {}
                (Shape::String(Style::Dollar), Some(routine)) if routine.readable => dollar_quotes.push((lexeme, true)),
                _ => {
                    self.quoted(&lexer, &lexeme, body_of.is_some(), around.is_executed())?;
                    dollar_quotes.extend((lexeme.shape == Shape::String(Style::Dollar)).then_some((lexeme, false)));
                }
            }
            if is_conditional && self.edits.len() > edits {
                return Err(in_a_comment(lexeme.start));
            }
            around.pass(lexeme, &lexer);
        }
        lexer.finish()?;
        Ok(dollar_quotes)
    }

    fn is_ours(&self, token: &Range<usize>) -> bool {
        let Pass::Values(spliced) = self.pass else { return false };
        let nearest = spliced.get(spliced.partition_point(|splice| splice.end <= token.start));
        nearest.is_none_or(|splice| splice.start >= token.end)
    }

    fn check_bound(&mut self, token: &Lexeme<'_>, in_body: bool) -> Result<(), Fault> {
        match self.reading.tokens {
            Tokens::PerRow if in_body => Err(bind::in_a_body(token)),
            Tokens::PerRow => self.count(1, token.start),
            _ if self.reading.late => Err(only_in_a_step(token.text, token.start)),
            _ => Err(Fault::new(
                token.start,
                format!("{} is a value from a row, and this step has no `for_each_row`", token.text),
            )
            .hint("give a transform `for_each_row: true`, or write ${name} for a parameter")),
        }
    }

    fn table(&mut self, lexer: &Lexer<'_>, token: &Lexeme<'_>) -> Result<(), Fault> {
        if !self.is_ours(&token.range()) {
            return Ok(());
        }
        if self.reading.late {
            return Err(only_in_a_step(token.text, token.start));
        }
        // The same in every dialect, and not a name that anyone would give a table.
        let (dataset, mut hasher) = (token::dataset(token.text, token.start)?, DefaultHasher::new());
        dataset.as_deref().map(str::to_lowercase).hash(&mut hasher);
        let table = format!("pipelinedata_{:016x}", hasher.finish());
        self.count(1, token.start)?;
        let (before, after) = (lexer.blank_before(token.start, b"(,;"), lexer.blank_after(token.end(), b"),;."));
        let text = format!("{before}{}{table}{after}", lexer.rules.temporary);
        self.spend(text.len(), token.start)?;
        self.edits.push(Edit::text(token.range(), &text));
        if self.table_names.insert(table.clone()) {
            self.tables.push(TemporaryTable { dataset, table });
        }
        Ok(())
    }

    /// What the token at `range` stands for, unless it is none of this pass's business or only an escape.
    pub fn resolve(&mut self, lexer: &Lexer<'a>, range: Range<usize>) -> Result<Option<Found<'a>>, Fault> {
        if !self.is_ours(&range) {
            return Ok(None);
        }
        self.count(1, range.start)?;
        let text = &lexer.text[range.clone()];
        if self.reading.late && text.strip_prefix("${").is_some_and(|name| name.trim_start().starts_with("env.")) {
            return Err(only_in_a_step(text, range.start));
        }
        let (value, source) = match token::resolve(text, range.start, self.reading.scope)? {
            Meaning::Escape => {
                self.edits.push(Edit::text(range, "${"));
                return Ok(None);
            }
            Meaning::Value(value) => (value, None),
            Meaning::Late(Source::Step(..)) if self.reading.late => return Err(only_in_a_step(text, range.start)),
            Meaning::Late(source) => (Cow::Owned(Value::Text("a".into())), Some(source)),
            Meaning::Secret(name, value) => {
                let refusal =
                    || Fault::new(range.start, format!("{text} is a list or SQL text, which cannot be secret"));
                let of_type = Type::of(&value).ok_or_else(refusal)?;
                (value, Some(Source::Secret(name.into(), of_type)))
            }
        };
        Ok(Some(Found { range, text, value, source }))
    }

    pub fn put(&mut self, found: &Found<'_>, site: Site, executed: bool, lexer: &Lexer<'_>) -> Result<(), Fault> {
        let mut text = literal::write(&found.value, site, executed, lexer.rules).map_err(|why| found.refuse(why))?;
        self.spend(text.len(), found.range.start)?;
        if found.source.is_some() {
            text = Hole::stand_in(site, &found.value, lexer.rules).map_err(|why| found.refuse(why))?;
        }
        let hole = found.source.clone().map(|source| Box::new(Hole { span: (0, 0), source, site, executed }));
        self.edits.push(Edit { range: found.range.clone(), text, hole });
        Ok(())
    }

    fn count(&mut self, tokens: usize, at: usize) -> Result<(), Fault> {
        self.allowance = self.allowance.checked_sub(tokens).ok_or_else(|| Fault::too_many(at, "tokens", MAX_TOKENS))?;
        Ok(())
    }

    fn spend(&mut self, bytes: usize, at: usize) -> Result<(), Fault> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| Fault::too_large(at))?;
        Ok(())
    }

    fn bare(
        &mut self,
        lexer: &Lexer<'a>,
        token: &Lexeme<'a>,
        around: &mut Surroundings<'a>,
        is_body: bool,
    ) -> Result<(), Fault> {
        if let (Pass::Splice, Some(sql)) = (self.pass, token::sql_text(token.text, self.reading.scope)) {
            return self.splice(lexer, token, sql);
        }
        let Some(found) = self.resolve(lexer, token.range())? else { return Ok(()) };
        if matches!(found.source, Some(Source::Column(_))) {
            around.dynamic_name(token, lexer).map_err(|why| found.refuse(why))?;
            return self.put(&Found { value: Cow::Owned(Value::Name("a".into())), ..found }, Site::Bare, false, lexer);
        }
        if is_body {
            return Err(found.refuse("stands where a body of code is expected").hint("give it `type: sql`"));
        }
        let known = (!matches!(found.source, Some(Source::Step(..)))).then_some(&*found.value);
        let site = around.site(token, known, lexer).map_err(|why| found.refuse(why))?;
        let is_name_part = matches!(site, Site::NameStart | Site::NameRest | Site::NameDigits);
        let (before, after) = match *found.value {
            Value::Name(_) => (lexer.blank_before(token.start, b"(,;."), lexer.blank_after(token.end(), b"),;:.")),
            _ => (lexer.blank_before(token.start, b"([,;"), lexer.blank_after(token.end(), b")],;:")),
        };
        if (!is_name_part || site == Site::NameStart) && !before.is_empty() {
            self.edits.push(Edit::text(token.start..token.start, before));
        }
        let found =
            if site == Site::NameDigits { Found { value: Cow::Owned(Value::Int("1".into())), ..found } } else { found };
        self.put(&found, site, around.is_executed() && found.value.is_stringlike(), lexer)?;
        if !is_name_part && !after.is_empty() {
            self.edits.push(Edit::text(token.end()..token.end(), after));
        }
        Ok(())
    }

    fn splice(&mut self, lexer: &Lexer<'a>, token: &Lexeme<'a>, sql: &str) -> Result<(), Fault> {
        let refuse = |why: &str| Fault::new(token.start, format!("the SQL text of {} {why}", token.text));
        self.spend(sql.len(), token.start)?;
        self.count(1, token.start)?;
        self.edits.push(Edit::text(token.range(), &literal::spliced(sql, token.range(), lexer).map_err(refuse)?));
        Ok(())
    }
}

/// A quick look, which does not know about quotes and comments.
fn may_hold_token(lexer: &Lexer<'_>, range: Range<usize>, columns_too: bool) -> bool {
    let text = &lexer.text[range.clone()];
    let mut signs = memchr2_iter(b'?', if lexer.tokens == Tokens::PerRow { b'~' } else { b'?' }, text.as_bytes());
    let could_start = |at: usize| text.as_bytes().get(at + 1).is_some_and(|next| is_name_byte(*next) || *next == b'"');
    token::find(lexer.text, range).next().is_some() || (columns_too && signs.any(could_start))
}

/// Refuses the token at `at` if the server may not see the statement's quotes where the lexer does.
fn refuse_unreadable(statement: &Lexer<'_>, at: usize) -> Result<(), Fault> {
    if statement.starts_with(&["CREATE"]) && statement.rules.foreign_code.iter().any(|words| statement.holds(words)) {
        return Err(Fault::new(at, "this token is in a body of code where a value cannot be made safe")
            .hint("pass the value as an argument, or set `tokens: false` on the step"));
    }
    let mut lexer = statement.clone();
    while let Some(lexeme) = lexer.next().filter(|_| statement.rules.mysql_comments) {
        if lexer.marker.is_some() && (lexeme.text.contains("*/") || lexeme.text.contains("/*")) {
            return Err(Fault::new(
                lexeme.start,
                "a server that skips this /*! */ would end it within these quotes, so no value is safe beside it",
            )
            .hint("take the code out of the comment"));
        }
    }
    Ok(())
}

fn in_a_comment(at: usize) -> Fault {
    Fault::new(at, "a token cannot be in /*! */, which is code to some servers and a comment to others")
        .hint("take the code out of the comment")
}

fn only_in_a_step(token: &str, at: usize) -> Fault {
    Fault::new(at, format!("{token} cannot be used in a script that a row names"))
        .hint("such a script takes the job's parameters; use this token in a step's own `sql` or `sql_file`")
}
