fn main() -> std::process::ExitCode {
    // Read by ONNX Runtime when it is loaded.
    let mut switches = vec!["ORT_DISABLE_TELEMETRY"];
    // Mesa's device selection looks for a desktop session, and fills standard error when there is none.
    switches.extend(std::env::var_os("XDG_RUNTIME_DIR").is_none().then_some("NODEVICE_SELECT"));
    for name in switches {
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var(name, "1") };
    }
    toolkit::main()
}
