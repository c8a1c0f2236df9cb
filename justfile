# List the recipes.
default:
    @just --list

# Watch a payment survive kill -9.
demo:
    cargo run -- demo

# Run the tests.
test:
    cargo test --workspace

# Check formatting, lints and docs.
lint:
    cargo fmt --all --check
    cargo clippy --workspace --all-targets -- -D warnings
    RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps

# Run the benchmarks, or those named: steps, interfaces, mcp, api, wide, fold, history, waiting; soak, postgres.
bench *names:
    cargo build --quiet --release --workspace --bins
    target/release/rig bench {{names}}

# Run random flows under random faults.
simulate flows="500":
    SIMULATED_FLOWS={{flows}} cargo test --workspace --test system random_flows -- --nocapture

# Kill a busy host this many times, without and with a simulated power cut.
kills count="1000":
    KILLS={{count}} cargo test --workspace --test system loses_nothing_acknowledged -- --nocapture

# Fuzz the log decoder, the export reader and the flow loader.
fuzz rounds="20000":
    FUZZ_ROUNDS={{rounds}} cargo test --workspace -- fuzz:: damaged_bytes

# Remove each safety rule in turn, or those whose name or file matches, in a copy, and see that a test fails.
mutants *filters:
    cargo run --quiet -p onceward-tests --bin rig -- mutants {{filters}}

# Run all that CI runs.
ci:
    .ci/run
