fn main() -> std::process::ExitCode {
    levee::internal::main()
}
