#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // Left alone, it gives back only whole huge pages, and one live block pins each.
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, LEAST_PURGE_KIB);
    shardgate::cli::main()
}

const LEAST_PURGE_KIB: std::ffi::c_long = 64;
