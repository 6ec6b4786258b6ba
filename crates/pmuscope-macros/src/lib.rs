//! The attribute `#[pmuscope::node]`. Internal to pmuscope, which exports it.
//!
//! The attribute only finds a function's name and body, and leaves the rest to `pmuscope::expand_node!`. That takes no
//! parser, so a library that ships with its scopes in gains no dependency.

use proc_macro::{Delimiter, Group, Ident, Literal, Span, TokenStream, TokenTree};

/// Charges each call of a function, or each poll of an `async fn` or of the `impl Future` that it returns, to a node of the installed session.
///
/// The node has the function's name, unless `name = "NAME"` gives another. `packets = EXPRESSION` is evaluated as the
/// function starts, and can use its arguments.
#[proc_macro_attribute]
pub fn node(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let mut signature = Vec::from_iter(item.clone());
    let body = signature.pop().and_then(as_block);
    let keyword = signature.iter().position(|token| is_word(token, "fn"));
    let (Some(body), Some(keyword)) = (body, keyword) else {
        let mut error = code(r#"::core::compile_error!("`#[pmuscope::node]` is for a function that has a body");"#);
        error.extend(item);
        return error;
    };
    let kind = if signature[..keyword].iter().any(|token| is_word(token, "async")) {
        "asynchronous"
    } else if signature.iter().any(|token| is_word(token, "async_trait")) {
        // `#[async_trait]` has turned the method into one that returns a boxed future, and has left this lifetime.
        "boxed"
    } else if returns_future(&signature) {
        "returning_future"
    } else {
        "plain"
    };
    let name = signature.get(keyword + 1).map(ToString::to_string).unwrap_or_default();

    let (mut new_body, statements) = split_inner_attributes(body.stream());
    let mut call = TokenStream::from_iter([
        TokenTree::from(Ident::new(kind, Span::call_site())),
        Literal::string(name.trim_start_matches("r#")).into(),
        Group::new(Delimiter::Parenthesis, arguments).into(),
    ]);
    new_body.extend(code("::pmuscope::expand_node!"));
    if kind == "plain" {
        new_body.extend([braces(call, Span::call_site())]);
        new_body.extend(statements);
    } else {
        let inside = if kind == "asynchronous" { async_block(statements, body.span()) } else { statements };
        call.extend([braces(inside, body.span())]);
        new_body.extend([braces(call, Span::call_site())]);
    }
    signature.push(braces(new_body, body.span()));
    TokenStream::from_iter(signature)
}

/// The name of a variable that stands for the function's return type, and then the statements as an `async` block. The
/// block has the body's `span`, so that the compiler's messages about it name the user's file and line.
fn async_block(statements: TokenStream, span: Span) -> TokenStream {
    let output = TokenTree::from(Ident::new("output", Span::mixed_site()));
    let mut returns = code("@returns");
    returns.extend([output.clone()]);
    let mut inside = code("::pmuscope::expand_node!");
    inside.extend([braces(returns, Span::call_site())]);
    inside.extend(statements);
    TokenStream::from_iter([
        output,
        Ident::new("async", span).into(),
        Ident::new("move", span).into(),
        braces(inside, span),
    ])
}

/// Whether a signature has `-> impl Future`, with any path before that name.
fn returns_future(signature: &[TokenTree]) -> bool {
    let is_sign = |token: &TokenTree, sign: char| matches!(token, TokenTree::Punct(punct) if punct.as_char() == sign);
    let is_start =
        |three: &[TokenTree]| is_sign(&three[0], '-') && is_sign(&three[1], '>') && is_word(&three[2], "impl");
    let Some(arrow) = signature.windows(3).position(is_start) else { return false };
    let path =
        signature[arrow + 3..].iter().take_while(|token| matches!(token, TokenTree::Ident(_)) || is_sign(token, ':'));
    path.last().is_some_and(|name| is_word(name, "Future"))
}

/// The token as a block. A block that has come through a `macro_rules!` is inside an invisible group.
fn as_block(token: TokenTree) -> Option<Group> {
    let TokenTree::Group(group) = token else { return None };
    match group.delimiter() {
        Delimiter::Brace => Some(group),
        Delimiter::None => as_block(group.stream().into_iter().next()?),
        _ => None,
    }
}

/// A body's leading `#![...]`, which have to stay first, and the rest of it.
fn split_inner_attributes(body: TokenStream) -> (TokenStream, TokenStream) {
    let tokens = Vec::from_iter(body);
    let mut rest = tokens.as_slice();
    while let [TokenTree::Punct(hash), TokenTree::Punct(bang), TokenTree::Group(_), after @ ..] = rest
        && (hash.as_char(), bang.as_char()) == ('#', '!')
    {
        rest = after;
    }
    let attributes = &tokens[..tokens.len() - rest.len()];
    (attributes.iter().cloned().collect(), rest.iter().cloned().collect())
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(ident) if ident.to_string() == word)
}

fn braces(inside: TokenStream, span: Span) -> TokenTree {
    let mut group = Group::new(Delimiter::Brace, inside);
    group.set_span(span);
    group.into()
}

fn code(text: &str) -> TokenStream {
    text.parse().expect("this crate's own code is made of tokens")
}
