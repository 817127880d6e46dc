fn main() -> std::process::ExitCode {
    jobwatt::run()
}
