//! `scope!`, and the code that `#[node]` puts in a function.

/// Charges the rest of the block to a node of [the installed session](crate::Session::install), less what goes to the
/// scopes inside it. Without a session it does nothing.
///
/// The name is a constant, and the packets are any integer. A thread's outermost scope begins a burst.
///
/// ```
/// fn parse(burst: &[&[u8]]) {
///     pmuscope::scope!("parse", burst.len());
///     // ...
/// }
/// ```
///
/// With `let`, the scope gets a name as an [`AmbientScope`](crate::AmbientScope), for packets that are known only later:
///
/// ```
/// # fn receive() -> usize { 0 }
/// pmuscope::scope!(let rx = "rx");
/// match receive() {
///     0 => rx.set_idle(),
///     packets => rx.set_packets(packets),
/// }
/// ```
///
/// A scope cannot tell when its task is suspended, so its block has to end before the next `.await`:
///
/// ```
/// # use std::task::{Context, Waker};
/// let task = async {
///     {
///         pmuscope::scope!("parse");
///     }
///     std::future::ready(()).await;
/// };
/// # let _ = std::pin::pin!(task).poll(&mut Context::from_waker(Waker::noop()));
/// ```
///
/// Holding it across one fails the build. The compiler says that the future is "too big for the target architecture",
/// or that it is not `Send`. Use [`measured`](crate::Measurable::measured) for work that has an `.await` in it.
///
/// ```compile_fail
/// # use std::task::{Context, Waker};
/// let task = async {
///     pmuscope::scope!("parse");
///     std::future::ready(()).await;
/// };
/// # let _ = std::pin::pin!(task).poll(&mut Context::from_waker(Waker::noop()));
/// ```
#[macro_export]
macro_rules! scope {
    (let $scope:ident = $name:expr $(, $packets:expr)? $(,)?) => {
        $crate::scope!(@open [mut scope] $name $(, $packets)?);
        let $scope = &mut scope;
    };
    (@open [$scope:pat] $name:expr) => {
        $crate::scope!(@open [$scope] $name, 0_u32);
    };
    (@open [$scope:pat] $name:expr, $packets:expr) => {
        let packets = $packets;
        $crate::forbid_await!();
        let $scope = {
            static PMUSCOPE_SITE: $crate::Site = $crate::Site::new($name);
            PMUSCOPE_SITE.enter(packets)
        };
    };
    ($name:expr $(, $packets:expr)? $(,)?) => {
        $crate::scope!(@open [_scope] $name $(, $packets)?);
    };
}

/// Takes the kind of a function, its name, the arguments of its `#[node]`, and its body unless that is a plain one.
#[doc(hidden)]
#[macro_export]
macro_rules! expand_node {
    ($kind:ident $function:literal (packets = $packets:expr, name = $name:expr $(,)?) $($body:tt)?) => {
        $crate::expand_node! { @$kind ($name) ($packets) $($body)? }
    };
    ($kind:ident $function:literal (name = $name:expr, packets = $packets:expr $(,)?) $($body:tt)?) => {
        $crate::expand_node! { @$kind ($name) ($packets) $($body)? }
    };
    ($kind:ident $function:literal (packets = $packets:expr $(,)?) $($body:tt)?) => {
        $crate::expand_node! { @$kind ($function) ($packets) $($body)? }
    };
    ($kind:ident $function:literal (name = $name:expr $(,)?) $($body:tt)?) => {
        $crate::expand_node! { @$kind ($name) (0_u32) $($body)? }
    };
    ($kind:ident $function:literal () $($body:tt)?) => {
        $crate::expand_node! { @$kind ($function) (0_u32) $($body)? }
    };
    ($kind:ident $($rest:tt)*) => {
        ::core::compile_error! { "`#[pmuscope::node]` takes `name = \"NAME\"` and `packets = EXPRESSION`, and nothing else" }
    };
    (@plain ($name:expr) ($packets:expr)) => {
        $crate::scope!($name, $packets);
    };
    (@asynchronous ($name:expr) ($packets:expr) { $output:ident $body:expr }) => {{
        let packets = $packets;
        let $output = ::core::marker::PhantomData;
        $crate::expand_node! { @returns $output }
        $crate::Measurable::measured($body, $name).packets(move |_| packets).await
    }};
    // This `return` never runs. One in the function and one in its `async` block give both the same return type, which
    // `?` and coercions need.
    (@returns $output:ident) => {
        #[allow(unreachable_code, clippy::diverging_sub_expression)]
        if false {
            return $crate::never_called($output);
        }
    };
    (@returning_future ($name:expr) ($packets:expr) { $($body:tt)* }) => {{
        let packets = $packets;
        // The closure catches the body's `return`s, which would otherwise skip `measured`.
        let future = $crate::call_once(move || { $($body)* });
        $crate::Measurable::measured(future, $name).packets(move |_| packets)
    }};
    (@boxed $name:tt $packets:tt $body:tt) => {
        ::std::boxed::Box::pin($crate::expand_node! { @returning_future $name $packets $body })
    };
}

/// Stands for a value in a branch that never runs.
#[doc(hidden)]
pub fn never_called<T>(_: std::marker::PhantomData<fn() -> T>) -> T {
    unreachable!("the macros call this only in a branch that is never taken")
}

/// Calls a closure as an `FnOnce`, so that its result may borrow from what it has captured.
#[doc(hidden)]
#[inline(always)]
pub fn call_once<T>(body: impl FnOnce() -> T) -> T {
    body()
}
