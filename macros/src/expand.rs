//! Checking the function, and wrapping it in one that starts the runtime.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{AttrStyle, Error, Expr, Item, ItemFn, Result, ReturnType, Signature, Type};

use crate::options::{Kind, Options};

/// After a misuse it gives the error and the item as it was, so that no second error says that it is missing.
pub(crate) fn attribute(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    let function = match syn::parse2(item.clone()) {
        Ok(Item::Fn(function)) => function,
        Ok(_) => {
            let error = Error::new_spanned(&item, format!("{kind} belongs on a function"));
            return error.into_compile_error().into_iter().chain(item).collect();
        }
        // The compiler has a better message for a syntax error.
        Err(_) => return item,
    };
    match check(kind, &function).and_then(|()| Options::parse(kind, options)) {
        Ok(options) => wrap(kind, options, function),
        Err(error) => {
            let (error, name) = (error.into_compile_error(), &function.sig.ident);
            // The compiler would object to an `async` or generic `main` once more.
            if name == "main" {
                quote!(#error fn main() {})
            } else {
                quote!(#error #[allow(dead_code)] #item)
            }
        }
    }
}

fn check(kind: Kind, ItemFn { attrs, sig, .. }: &ItemFn) -> Result<()> {
    let refuse =
        |at: &dyn ToTokens, why: &str| Err(Error::new_spanned(at, format!("{kind} {why}")));
    let is_test =
        |it: &&syn::Attribute| it.path().segments.last().is_some_and(|it| it.ident == "test");
    if let Some(keyword) = &sig.asyncness {
        refuse(
            keyword,
            "needs a plain function: remove `async`, and wait for a future with `withy::block_on`",
        )
    } else if sig.constness.is_some() || sig.unsafety.is_some() || sig.abi.is_some() {
        refuse(sig, "needs a plain function, with no `const`, `unsafe` or `extern`")
    } else if !sig.inputs.is_empty() {
        refuse(&sig.inputs, "needs a function that takes no arguments")
    } else if !sig.generics.params.is_empty() {
        refuse(&sig.generics, "needs a function that is not generic")
    } else if let Some(second) = attrs.iter().find(is_test).filter(|_| kind == Kind::Test) {
        refuse(second, "makes the function a test already: remove this attribute")
    } else if kind == Kind::Main && sig.ident != "main" {
        refuse(
            &sig.ident,
            "belongs on `fn main`: elsewhere, use `#[withy::test]` or `withy::VirtualThreads`",
        )
    } else {
        Ok(())
    }
}

/// The root turns the function's result into an `ExitCode`, so that the result need not be `Send`.
fn wrap(kind: Kind, options: Options, ItemFn { attrs, vis, sig, block }: ItemFn) -> TokenStream {
    let Signature { ident: name, output, .. } = &sig;
    let (outer, inner): (Vec<_>, Vec<_>) =
        attrs.iter().partition(|it| matches!(it.style, AttrStyle::Outer));
    let default_workers = || if kind == Kind::Main { quote!(0) } else { quote!(1) };
    let workers = options.workers.map_or_else(default_workers, Expr::into_token_stream);
    let virtual_time = options.virtual_time;
    let runtime = quote!(::withy::Runtime::new().workers(#workers).virtual_time(#virtual_time));
    let (mark, entry) = match kind {
        Kind::Main => (quote!(), quote!(main)),
        Kind::Test => (quote!(#[::core::prelude::v1::test]), quote!(test)),
    };
    // A result that `main` could not have is reported at its type.
    let span = if let ReturnType::Type(_, result) = output { result.span() } else { name.span() };
    let root = quote_spanned!(span=> || ::std::process::Termination::report(#name()));
    // `should_panic` is only for a test with no result.
    let (result, end) = match kind == Kind::Test && returns_unit(output) {
        true => (quote!(), quote!(;)),
        false => (quote!(-> ::std::process::ExitCode), quote!()),
    };
    let statements = &block.stmts;
    let mut body = TokenStream::new();
    block.brace_token.surround(&mut body, |body| body.extend(quote!(#(#statements)*)));
    quote! {
        #mark
        #(#outer)*
        #vis fn #name() #result {
            #(#inner)*
            #sig #body
            #[allow(unreachable_code)]
            let root = #root;
            ::withy::__entry::#entry(#runtime, root) #end
        }
    }
}

fn returns_unit(output: &ReturnType) -> bool {
    match output {
        ReturnType::Default => true,
        ReturnType::Type(_, result) => matches!(&**result, Type::Tuple(it) if it.elems.is_empty()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misuse_gets_one_error_that_names_it() {
        use Kind::{Main, Test};
        let cases = [
            (Main, "", "async fn main() {}", "remove `async`"),
            (Test, "", "async fn t() {}", "remove `async`"),
            (Main, "", "unsafe fn main() {}", "no `const`, `unsafe` or `extern`"),
            (Test, "", "const fn t() {}", "no `const`, `unsafe` or `extern`"),
            (Main, "", "fn main(port: u16) {}", "takes no arguments"),
            (Test, "", "fn t<T>() {}", "not generic"),
            (Main, "", "fn serve() {}", "belongs on `fn main`"),
            (Main, "", "struct Server;", "belongs on a function"),
            (Test, "", "#[test] fn t() {}", "a test already"),
            (Main, "worker_threads = 2", "fn main() {}", "takes only `workers = N`"),
            (Main, "virtual_time", "fn main() {}", "takes only `workers = N`"),
            (Test, "start_paused", "fn t() {}", "`workers = N` and `virtual_time`"),
            (Main, "workers", "fn main() {}", "needs a number"),
            (Main, "workers = \"2\"", "fn main() {}", "needs a number"),
            (Main, "workers = 1, workers = 2", "fn main() {}", "given twice"),
            (Test, "virtual_time = true", "fn t() {}", "takes no value"),
            (Test, "virtual_time, workers = 2", "fn t() {}", "needs one worker"),
        ];
        for (kind, options, item, expected) in cases {
            let output =
                attribute(kind, options.parse().unwrap(), item.parse().unwrap()).to_string();
            assert_eq!(output.matches("compile_error").count(), 1, "{output}");
            assert!(output.contains(expected), "{output}");
        }
    }
}
