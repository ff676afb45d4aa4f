//! Header blocks. All those that go one way on a connection form one zlib stream, with a preset dictionary.

use std::{collections::BTreeMap, io};

use bytes::{Buf, BufMut};
use flate2::{Compress, Compression, Decompress, FlushCompress, FlushDecompress};

use super::frame::malformed;

pub type Headers = BTreeMap<String, String>;

const LARGEST_BLOCK: usize = 16 << 10;

/// The dictionary of the SPDY/3 specification: these words, each after its length, and then the rest.
const WORDS: &str = "\
    options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,a\
    llow,authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,co\
    ntent-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,if-modifie\
    d-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenti\
    cate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,user-agent,va\
    ry,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,o\
    rigin";
const REST: &str = "\
    100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Authoritat\
    ive Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 Not Found5\
    00 Internal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct N\
    ov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,applic\
    ation/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf\
    -8charset=iso-8859-1,utf-,*,enq=0.";

fn put_text(block: &mut Vec<u8>, text: &str) {
    block.put_u32(text.len() as u32);
    block.put(text.as_bytes());
}

fn take_text(block: &mut &[u8]) -> Option<String> {
    let length = block.try_get_u32().ok()? as usize;
    Some(String::from_utf8_lossy(block.split_off(..length)?).into())
}

fn dictionary() -> Vec<u8> {
    let mut bytes = Vec::new();
    WORDS.split(',').for_each(|word| put_text(&mut bytes, word));
    [&bytes, REST.as_bytes()].concat()
}

pub struct Packer(Compress);

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut zlib = Compress::new(Compression::none(), true);
        zlib.set_dictionary(&dictionary())?;
        Ok(Self(zlib))
    }

    pub fn pack(&mut self, headers: &[(&str, &str)]) -> io::Result<Vec<u8>> {
        let mut block = Vec::from((headers.len() as u32).to_be_bytes());
        headers.iter().flat_map(|(name, value)| [name, value]).for_each(|text| put_text(&mut block, text));
        let mut packed = Vec::with_capacity(block.len() + 64);
        self.0.compress_vec(&block, &mut packed, FlushCompress::Sync)?;
        Ok(packed)
    }
}

pub struct Unpacker(Decompress);

impl Default for Unpacker {
    fn default() -> Self {
        Self(Decompress::new(true))
    }
}

impl Unpacker {
    pub fn unpack(&mut self, packed: &[u8]) -> io::Result<Headers> {
        let (mut block, before) = (Vec::with_capacity(LARGEST_BLOCK), self.0.total_in());
        if let Err(error) = self.0.decompress_vec(packed, &mut block, FlushDecompress::Sync) {
            error.needs_dictionary().ok_or(error)?;
            self.0.set_dictionary(&dictionary())?;
            let rest = packed.get((self.0.total_in() - before) as usize..).unwrap_or_default();
            self.0.decompress_vec(rest, &mut block, FlushDecompress::Sync)?;
        }
        let mut rest = &block[..];
        let count = rest.try_get_u32().ok().filter(|_| block.len() < LARGEST_BLOCK);
        let headers =
            count.and_then(|count| (0..count).map(|_| take_text(&mut rest).zip(take_text(&mut rest))).collect());
        headers.ok_or_else(|| malformed("a header block is cut short or too large"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_dictionary_has_the_checksum_that_peers_ask_for() {
        assert_eq!(Compress::new(Compression::none(), true).set_dictionary(&dictionary()).unwrap(), 0xe3c6_a7c2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn blocks_survive_in_sequence(blocks in prop::collection::vec(prop::collection::btree_map(".*", ".*", 0..4), 1..4)) {
            let (mut packer, mut unpacker) = (Packer::new().unwrap(), Unpacker::default());
            for block in blocks {
                let pairs: Vec<(&str, &str)> = block.iter().map(|(name, value)| (&**name, &**value)).collect();
                prop_assert_eq!(&unpacker.unpack(&packer.pack(&pairs).unwrap()).unwrap(), &block);
            }
        }

        #[test]
        fn noise_is_refused(noise: Vec<u8>) {
            prop_assert!(Unpacker::default().unpack(&noise).is_err());
        }
    }
}
