//! The `_async` forms, which must spill and read back without blocking their thread.

use futures::{FutureExt, TryStreamExt};
use spillring::Result;
use spillring::collections::{ByteStream, PagedVec, RowArray, RowContainer};

use crate::rig::{KIB, MIB, Rig, random_bytes, seeded};

#[tokio::test]
async fn every_container_works_in_a_task_that_can_be_sent() {
    let rig = Rig::new(256 * KIB);
    let (pool, mut rng) = (rig.pool(128 * KIB), seeded());
    let rows = Vec::from_iter((0..300).map(|len| random_bytes(&mut rng, len * 31)));
    let task = tokio::spawn(async move {
        let mut vec = PagedVec::with_block_bytes(&pool, 8 * KIB);
        let mut container = RowContainer::with_block_bytes(&pool, 8 * KIB);
        let mut array = RowArray::with_block_bytes(&pool, 8 * KIB);
        let (stream, mut ids) = (ByteStream::with_block_bytes(&pool, 8 * KIB), Vec::new());
        for row in &rows {
            vec.extend_from_slice_async(row).await?;
            ids.push(container.append_async(row).await?);
            array.push_async(row).await?;
            stream.append_async(row).await?;
        }

        let (mut all, mut copy) = (rows.concat(), vec![0; vec.len()]);
        assert_eq!(stream.reader().try_collect::<Vec<_>>().await?.concat(), all);
        all[9000..9003].copy_from_slice(b"new");
        vec.write_async(9000, b"new").await?;
        vec.read_async(0, &mut copy).await?;
        assert_eq!(copy, all);

        let mut visited = vec![Vec::new(); rows.len()];
        let visit = container.visit_async(&ids, |position, row| {
            visited[position] = row.to_vec();
            Result::<()>::Ok(())
        });
        visit.await?;
        assert_eq!(visited, rows);
        let mut cursor = array.cursor_async(70).await?;
        for row in &rows[70..] {
            assert_eq!(cursor.next_row_async().await?, Some(&row[..]));
        }
        Result::<()>::Ok(())
    });
    task.await.unwrap().unwrap();
    assert!(rig.bytes_written() > 4 * MIB);
}

#[test]
fn an_append_that_is_dropped_while_it_waits_adds_nothing() {
    let rig = Rig::new(256 * KIB);
    let mut rows = RowContainer::with_block_bytes(&rig.pool(64 * KIB), 8 * KIB);
    let first = rows.append(b"first").unwrap();
    assert!(
        rows.append_async(&vec![7; 8 * MIB])
            .now_or_never()
            .is_none()
    );
    let second = rows.append(&[9; 20 * KIB]).unwrap();
    assert_eq!((rows.len(), rows.size_bytes()), (2, 6 + 3 + 20 * KIB));
    assert_eq!(rows.reader().get(first).unwrap(), b"first");
    assert_eq!(rows.reader().get(second).unwrap(), [9; 20 * KIB]);
}
