//! Serves a simulated Azure Resource Manager on loopback. `--help` lists the flags.

fn main() -> std::process::ExitCode {
    arm_simulator::main()
}
