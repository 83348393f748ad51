#[tilebake::routing_kernels(arch = "sm80", experts = 8, top_k = 9)]
mod kernels {}

fn main() {
    let _ = kernels::SET.routing_kernels();
}
