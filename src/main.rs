fn main() -> std::process::ExitCode {
    taintwarden::main()
}
