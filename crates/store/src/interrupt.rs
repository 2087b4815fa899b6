//! Ctrl-C and SIGTERM end the process at once, which loses nothing that is finished. Work that has something to
//! save or to cancel can put the first of them off.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

struct Flags {
    at_once: Arc<AtomicBool>,
    received: Arc<AtomicUsize>,
}

static FLAGS: LazyLock<Flags> = LazyLock::new(|| {
    let flags = Flags { at_once: Arc::new(true.into()), received: Arc::default() };
    for signal in [SIGINT, SIGTERM] {
        // They run in this order, so a second signal finds `at_once` set. Without them, the default stands.
        let _ = flag::register_conditional_default(signal, flags.at_once.clone())
            .and_then(|_| flag::register(signal, flags.at_once.clone()))
            .and_then(|_| flag::register_usize(signal, flags.received.clone(), signal as usize));
    }
    flags
});

/// A signal that came while this lived takes effect when it is dropped.
pub struct Deferred(());

impl Deferred {
    pub fn begin() -> Self {
        FLAGS.at_once.store(false, SeqCst);
        Self(())
    }

    pub fn is_pending(&self) -> bool {
        FLAGS.received.load(SeqCst) != 0
    }
}

impl Drop for Deferred {
    fn drop(&mut self) {
        FLAGS.at_once.store(true, SeqCst);
        if self.is_pending() {
            let _ = signal_hook::low_level::emulate_default_handler(FLAGS.received.load(SeqCst) as i32);
        }
    }
}
