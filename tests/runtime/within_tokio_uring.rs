//! The runtime under a host that has a ring of its own.

use spillring::{IoBackend, Share};

use crate::fixture::{KIB, MIB, builder, noise};

#[test]
fn blocks_spill_and_return_from_inside_tokio_uring_start() {
    if let Err(refusal) = spillring_io::probe_ring() {
        assert!(
            std::env::var("CI").as_deref() != Ok("true"),
            "CI must allow rings: {refusal}"
        );
        return eprintln!("skipped: {refusal}");
    }
    let own_ring = cfg!(feature = "tokio-uring").then_some(IoBackend::TokioUring);
    for backend in [IoBackend::Uring, IoBackend::Threads]
        .into_iter()
        .chain(own_ring)
    {
        tokio_uring::start(async {
            let runtime = builder(8 * MIB).with_io_backend(backend).build().unwrap();
            let [pool] = runtime
                .admit([Share::named("test").at_least(MIB)])
                .await
                .unwrap();
            let mut blocks = Vec::new();
            for tag in 0..64 {
                let mut guard = pool.allocate(256 * KIB).await.unwrap();
                guard.copy_from_slice(&noise(tag, 256 * KIB));
                blocks.push(guard.unpin());
            }
            for (tag, block) in blocks.iter().enumerate() {
                assert!(*block.pin().await.unwrap() == noise(tag, 256 * KIB));
            }
            assert!(runtime.stats().tiers[0].bytes_read > 0);
        });
    }
}
