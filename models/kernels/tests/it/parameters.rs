use kernels::{Parameters, Processor};

#[test]
fn an_adapter_too_large_for_one_read_comes_back_whole() {
    assert_round_trip(&Processor::cpu());
}

#[test]
#[cfg(feature = "gpu")]
#[ignore = "needs a Vulkan device"]
fn such_an_adapter_comes_back_whole_from_a_gpu() {
    assert_round_trip(&Processor::wgpu(true).unwrap());
}

fn assert_round_trip(on: &Processor) {
    let (rank, sizes) = (3, [2_900_001, 2_900_003, 5, 70, 9, 1001, 11]);
    let linears = vec![(sizes[0], vec![sizes[1]]), (5, vec![70]), (9, vec![1001, 11])];
    let factors = [0, 1, 2, 3, 4, 5, 4, 6]
        .map(|at| Vec::from_iter((0..rank * sizes[at]).map(|index| (index * 7 + at) as f32)));
    let given = factors.each_ref().map(Vec::as_slice);
    let parameters = Parameters::upload(on, rank, linears, &given).unwrap();
    assert!(parameters.read().unwrap() == factors, "on {on}");
}
