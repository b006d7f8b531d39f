//! What stands in an attribute's parentheses.

use std::{fmt, mem};

use proc_macro2::TokenStream;
use syn::parse::Parser;
use syn::{Error, Expr, ExprLit, Lit, Result, Token};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Main,
    Test,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Main { "`#[withy::main]`" } else { "`#[withy::test]`" })
    }
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) workers: Option<Expr>,
    pub(crate) virtual_time: bool,
}

impl Options {
    pub(crate) fn parse(kind: Kind, tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|option| {
            let is_repeated = if option.path.is_ident("workers") {
                let usage = |_| option.error("`workers` needs a number, as in `workers = 2`");
                let count = option.value().and_then(|value| value.parse()).map_err(usage)?;
                options.workers.replace(count).is_some()
            } else if option.path.is_ident("virtual_time") && kind == Kind::Test {
                if !option.input.is_empty() && !option.input.peek(Token![,]) {
                    return Err(option.error("`virtual_time` takes no value"));
                }
                mem::replace(&mut options.virtual_time, true)
            } else {
                let rest = if kind == Kind::Test { " and `virtual_time`" } else { "" };
                return Err(
                    option.error(format!("unknown option: {kind} takes only `workers = N`{rest}"))
                );
            };
            if is_repeated { Err(option.error("this option is given twice")) } else { Ok(()) }
        });
        parser.parse2(tokens)?;
        options.check_workers()?;
        Ok(options)
    }

    /// Only a literal can be checked here. The compiler and the runtime check any other expression.
    fn check_workers(&self) -> Result<()> {
        let Some(Expr::Lit(ExprLit { lit: count, .. })) = &self.workers else { return Ok(()) };
        match count {
            Lit::Int(number) if self.virtual_time && number.base10_digits() != "1" => {
                Err(Error::new_spanned(count, "`virtual_time` needs one worker: remove `workers`"))
            }
            Lit::Int(_) => Ok(()),
            _ => Err(Error::new_spanned(count, "`workers` needs a number, as in `workers = 2`")),
        }
    }
}
