use mimalloc::sys::{mi_option_arena_purge_mult, mi_option_generic_collect, mi_option_purge_delay};
use mimalloc::{MiMalloc, option_set};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

fn main() -> std::process::ExitCode {
    // Large buffers of many sizes come and go. Left for the usual four seconds, the freed ones
    // take more memory than those in use.
    option_set(mi_option_purge_delay, 60);
    option_set(mi_option_arena_purge_mult, 1);
    option_set(mi_option_generic_collect, 100);
    faucet_cli::main(faucet_cli::registry())
}
