//! Makes it a compile error to hold a `scope!` across an `.await`.
//!
//! Nothing tells a scope that its task has been suspended, so it would be billed for whatever the thread ran meanwhile.
//! A scope is not `Send`, which stops that in a task for `tokio::spawn`. For other futures, stable Rust has no
//! `#[must_not_suspend]`. So each `scope!` declares a temporary that lives as long as the scope does, and is the largest
//! value that the compiler allows. The temporary is only made in a branch for which no code is generated, so it takes no
//! room in a stack frame. But a future has a field for everything that may be alive at an `.await`, and a future with
//! this field is refused as "too big for the target architecture".

use std::mem::MaybeUninit;

/// The size of the largest value that rustc allows.
const LARGEST_VALUE: usize = if usize::BITS == 64 { usize::MAX >> 3 } else { usize::MAX >> 1 };

#[doc(hidden)]
#[derive(Debug)]
pub struct TooBigForFuture {
    _bytes: MaybeUninit<[u8; LARGEST_VALUE]>,
}

/// Fails the build if the future that this is in can be suspended in the rest of the block.
///
/// This builds, as the scope ends before the `.await`:
///
/// ```
/// async fn receive() {
///     {
///         pmuscope::scope!(let rx = "rx");
///         rx.set_packets(1);
///     }
///     std::future::ready(()).await;
/// }
/// let _task: std::pin::Pin<Box<dyn Future<Output = ()>>> = Box::pin(receive());
/// ```
///
/// Without the inner block it does not, although nothing uses the scope after the `.await`:
///
/// ```compile_fail
/// async fn receive() {
///     pmuscope::scope!(let rx = "rx");
///     rx.set_packets(1);
///     std::future::ready(()).await;
/// }
/// let _task: std::pin::Pin<Box<dyn Future<Output = ()>>> = Box::pin(receive());
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! forbid_await {
    () => {
        // The borrow extends the temporary's life to the end of the block that this statement is in. Clippy would
        // take the temporary for a large stack frame.
        #[cfg(not(clippy))]
        let _ = if const { false } {
            ::core::option::Option::Some(&$crate::never_called::<$crate::TooBigForFuture>(::core::marker::PhantomData))
        } else {
            ::core::option::Option::None
        };
    };
}
