use futures_util::FutureExt;
use keelson_streams::{Frame, Packer, Unpacker};

fn read(wire: &mut &[u8]) -> Option<Frame> {
    Frame::read(wire).now_or_never().unwrap().ok()
}

pub fn run(mut wire: &[u8]) {
    let mut unpacker = Unpacker::default();
    while let Some(frame) = read(&mut wire) {
        assert_eq!(read(&mut &*frame.encode()).as_ref(), Some(&frame));
        if let Frame::Open { headers, .. } | Frame::Reply { headers, .. } = frame
            && unpacker.unpack(&headers).is_err()
        {
            return;
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let mut packer = Packer::new().unwrap();
    let frames = [
        Frame::Open { stream: 1, headers: packer.pack(&[("streamtype", "stdin"), ("port", "80")]).unwrap().into() },
        Frame::Reply { stream: 1, headers: packer.pack(&[]).unwrap().into() },
        Frame::Data { stream: 1, data: "words".into(), is_last: true },
        Frame::Ping(3),
        Frame::Reset { stream: 1 },
    ];
    vec![frames.iter().flat_map(Frame::encode).collect()]
}
