//! Whether a kernel shares its work out among rayon's threads.

use std::cell::Cell;

use rayon::prelude::*;

thread_local! {
    static IS_ALONE: Cell<bool> = const { Cell::new(false) };
}

/// Runs `work` with no thread but this one. WebAssembly has no others, and a forked process has lost them.
pub fn alone<T>(work: impl FnOnce() -> T) -> T {
    let before = IS_ALONE.replace(true);
    let result = work();
    IS_ALONE.set(before);
    result
}

/// How many threads are worth using for this many multiplications.
pub fn for_products(products: usize) -> usize {
    const WORTH_SHARING: usize = 1 << 20;
    if IS_ALONE.get() { 1 } else { products.div_ceil(WORTH_SHARING).clamp(1, rayon::current_num_threads()) }
}

/// `work` is given each share's number too.
pub fn share_out<T: Send>(shares: impl ExactSizeIterator<Item = T>, work: impl Fn(usize, T) + Sync) {
    if IS_ALONE.get() || shares.len() < 2 {
        shares.enumerate().for_each(|(number, share)| work(number, share));
    } else {
        let shares: Vec<T> = shares.collect();
        shares.into_par_iter().enumerate().for_each(|(number, share)| work(number, share));
    }
}
