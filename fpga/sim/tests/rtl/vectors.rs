//! Published test vectors.

use revquic_fpga::device::PacketKeys;
use revquic_fpga_sim::cores::Cores;

use super::*;

/// From `gcmDecrypt128.rsp` of NIST's Cryptographic Algorithm Validation Program.
const NIST_SAMPLE: &str = "
Key = cf063a34d4a9a76c2c86787d3f96db71
IV = 113b9785971864c83b01c787
CT =
AAD =
Tag = 72ac8493e3a5228b5d130a69d2510e42
PT =

Key = a49a5e26a2f8cb63d05546c2a62f5343
IV = 907763b19b9b4ab6bd4f0281
CT =
AAD =
Tag = a2be08210d8c470a8df6e8fbd79ec5cf
FAIL

Key = 5211242698bed4774a090620a6ca56f3
IV = b1e1349120b6e832ef976f5d
CT =
AAD = b6d729aab8e6416d7002b9faa794c410d8d2f193
Tag = 0f247e7f9c2505de374006738018493b
PT =

Key = 816e39070410cf2184904da03ea5075a
IV = 32c367a3362613b27fc3e67e
CT = 552ebe012e7bcf90fcef712f8344e8f1
AAD = f2a30728ed874ee02983c294435d3c16
Tag = ecaae9fc68276a45ab0ca3cb9dd9539f
PT = ecafe96c67a1646744f1c891f5e69427

Key = 867fc5d5476d5008f0703d81e3622255
IV = 22945529dff947c3c9264df7
CT = 1c785025e5a2678e4b29b29276e395bb
AAD = 261a9efd4f32bc3d07c115b4edcf8adf
Tag = 87fdf1261846164a950c37a3f2eea17d
FAIL

Key = 387218b246c1a8257748b56980e50c94
IV = dd7e014198672be39f95b69d
CT = cdba9e73eaf3d38eceb2b04a8d
AAD =
Tag = ecf90f4a47c9c626d6fb2c765d201556
PT = 48f5b426baca03064554cc2b30

Key = 8453cf505f22445634b18680c1f6b0f3
IV = fab8e5ce90102286182ef690
CT = 5475442af3ba2bd865ae082bc5e92ad7f42cd84b8c64daadcf18f0d4863b6172
AAD = ff76d2210f2caec37490a19352c3945be1c5facb89cb3e9947754cade47ec932d95c88d7d2299a8b6db76b5144ab9516
Tag = 972a7e85787ba26c626db1a1e7c13acb
PT = e4abb4773f5cc51c9df6322612d75f70696c17733ce41e22427250ae61fd90d3

Key = da2bb7d581493d692380c77105590201
IV = 44aa3e7856ca279d2eb020c6
CT = 9290d430c9e89c37f0446dbd620c9a6b34b1274aeb6f911f75867efcf95b6feda69f1af4ee16c761b3c9aeac3da03aa9889c88
AAD = 4cd171b23bddb3a53cdf959d5c1710b481eb3785a90eb20a2345ee00d0bb7868c367ab12e6f4dd1dee72af4eee1d197777d1d6499cc541f34edbf45cda6ef90b3c024f9272d72ec1909fb8fba7db88a4d6f7d3d925980f9f9f72
Tag = 9e3ac938d3eb0cadd6f5c9e35d22ba38
PT = 9bbf4c1a2742f6ac80cb4e8a052e4a8f4f07c43602361355b717381edf9fabd4cb7e3ad65dbd1378b196ac270588dd0621f642
";

// RFC 9001 appendices A.2 and A.3.
const CLIENT_FRAMES: &str = "\
    060040f1010000ed0303ebf8fa56f12939b9584a3896472ec40bb863cfd3e86804fe3a47f06a2b69484c000004130113\
    02010000c000000010000e00000b6578616d706c652e636f6dff01000100000a00080006001d00170018001000070005\
    04616c706e000500050100000000003300260024001d00209370b2c9caa47fbabaf4559fedba753de171fa71f50f1ce1\
    5d43e994ec74d748002b0003020304000d0010000e0403050306030203080408050806002d00020101001c0002400100\
    3900320408ffffffffffffffff05048000ffff07048000ffff0801100104800075300901100f088394c8f03e51570806\
    048000ffff";
const CLIENT_INITIAL: &str = "\
    c000000001088394c8f03e5157080000449e7b9aec34d1b1c98dd7689fb8ec11d242b123dc9bd8bab936b47d92ec356c\
    0bab7df5976d27cd449f63300099f3991c260ec4c60d17b31f8429157bb35a1282a643a8d2262cad67500cadb8e7378c\
    8eb7539ec4d4905fed1bee1fc8aafba17c750e2c7ace01e6005f80fcb7df621230c83711b39343fa028cea7f7fb5ff89\
    eac2308249a02252155e2347b63d58c5457afd84d05dfffdb20392844ae812154682e9cf012f9021a6f0be17ddd0c208\
    4dce25ff9b06cde535d0f920a2db1bf362c23e596d11a4f5a6cf3948838a3aec4e15daf8500a6ef69ec4e3feb6b1d98e\
    610ac8b7ec3faf6ad760b7bad1db4ba3485e8a94dc250ae3fdb41ed15fb6a8e5eba0fc3dd60bc8e30c5c4287e53805db\
    059ae0648db2f64264ed5e39be2e20d82df566da8dd5998ccabdae053060ae6c7b4378e846d29f37ed7b4ea9ec5d82e7\
    961b7f25a9323851f681d582363aa5f89937f5a67258bf63ad6f1a0b1d96dbd4faddfcefc5266ba6611722395c906556\
    be52afe3f565636ad1b17d508b73d8743eeb524be22b3dcbc2c7468d54119c7468449a13d8e3b95811a198f3491de3e7\
    fe942b330407abf82a4ed7c1b311663ac69890f4157015853d91e923037c227a33cdd5ec281ca3f79c44546b9d90ca00\
    f064c99e3dd97911d39fe9c5d0b23a229a234cb36186c4819e8b9c5927726632291d6a418211cc2962e20fe47feb3edf\
    330f2c603a9d48c0fcb5699dbfe5896425c5bac4aee82e57a85aaf4e2513e4f05796b07ba2ee47d80506f8d2c25e50fd\
    14de71e6c418559302f939b0e1abd576f279c4b2e0feb85c1f28ff18f58891ffef132eef2fa09346aee33c28eb130ff2\
    8f5b766953334113211996d20011a198e3fc433f9f2541010ae17c1bf202580f6047472fb36857fe843b19f5984009dd\
    c324044e847a4f4a0ab34f719595de37252d6235365e9b84392b061085349d73203a4a13e96f5432ec0fd4a1ee65accd\
    d5e3904df54c1da510b0ff20dcc0c77fcb2c0e0eb605cb0504db87632cf3d8b4dae6e705769d1de354270123cb11450e\
    fc60ac47683d7b8d0f811365565fd98c4c8eb936bcab8d069fc33bd801b03adea2e1fbc5aa463d08ca19896d2bf59a07\
    1b851e6c239052172f296bfb5e72404790a2181014f3b94a4e97d117b438130368cc39dbb2d198065ae3986547926cd2\
    162f40a29f0c3c8745c0f50fba3852e566d44575c29d39a03f0cda721984b6f440591f355e12d439ff150aab7613499d\
    bd49adabc8676eef023b15b65bfc5ca06948109f23f350db82123535eb8a7433bdabcb909271a6ecbcb58b936a88cd4e\
    8f2e6ff5800175f113253d8fa9ca8885c2f552e657dc603f252e1a8e308f76f0be79e2fb8f5d5fbbe2e30ecadd220723\
    c8c0aea8078cdfcb3868263ff8f0940054da48781893a7e49ad5aff4af300cd804a6b6279ab3ff3afb64491c85194aab\
    760d58a606654f9f4400e8b38591356fbf6425aca26dc85244259ff2b19c41b9f96f3ca9ec1dde434da7d2d392b905dd\
    f3d1f9af93d1af5950bd493f5aa731b4056df31bd267b6b90a079831aaf579be0a39013137aac6d404f518cfd4684064\
    7e78bfe706ca4cf5e9c5453e9f7cfd2b8b4c8d169a44e55c88d4a9a7f9474241e221af44860018ab0856972e194cd934";
const SERVER_FRAMES: &str = "\
    02000000000600405a020000560303eefce7f7b37ba1d1632e96677825ddf73988cfc79825df566dc5430b9a045a1200\
    130100002e00330024001d00209d3c940d89690b84d08a60993c144eca684d1081287c834d5311bcf32bb9da1a002b00\
    020304";
const SERVER_INITIAL: &str = "\
    cf000000010008f067a5502a4262b5004075c0d95a482cd0991cd25b0aac406a5816b6394100f37a1c69797554780bb3\
    8cc5a99f5ede4cf73c3ec2493a1839b3dbcba3f6ea46c5b7684df3548e7ddeb9c3bf9c73cc3f3bded74b562bfb19fb84\
    022f8ef4cdd93795d77d06edbb7aaf2f58891850abbdca3d20398c276456cbc42158407dd074ee";

fn hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

/// Runs the cases that have QUIC's sizes of nonce and tag. Returns how many opened and failed.
fn run_nist(file: &str) -> [usize; 2] {
    let (mut cores, mut counts) = (Cores::default(), [0; 2]);
    for case in file.replace('\r', "").split("\n\n") {
        let field = |name: &str| {
            let value = |line: &str| Some(hex(line.strip_prefix(name)?.strip_prefix(" =")?.trim()));
            case.lines().find_map(value)
        };
        let [Some(key), Some(nonce), Some(aad), Some(text), Some(tag)] =
            ["Key", "IV", "AAD", "CT", "Tag"].map(field)
        else {
            continue;
        };
        if nonce.len() == 12 && tag.len() == 16 {
            let plain = cores.open(&key, &nonce, &aad, &[text, tag].concat());
            assert_eq!(plain, field("PT"), "{case}");
            counts[usize::from(plain.is_none())] += 1;
        }
    }
    counts
}

#[test]
fn nist_gcm() {
    assert_eq!(run_nist(NIST_SAMPLE), [6, 2]);
}

#[test]
#[ignore = "needs the file that `make fpga-nist-test` fetches"]
fn nist_gcm_in_full() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../target/fpga/nist/gcmDecrypt128.rsp"
    );
    let [opened, failed] = run_nist(&std::fs::read_to_string(path).unwrap());
    println!("{opened} opened, {failed} refused");
    assert_eq!(opened + failed, 375);
}

/// The RFC's packets under AES all have long headers, so the cores are driven directly.
#[test]
fn rfc_9001_initial_packets() {
    let client = [
        "1f369613dd76d5467730efcbe3b1a22d",
        "fa044b2f42a3fd3b46fb255c",
        "9f50449e04a0e810283a1e9933adedd2",
        "c300000001088394c8f03e5157080000449e00000002",
        CLIENT_FRAMES,
        CLIENT_INITIAL,
    ];
    let server = [
        "cf3a5331653c364c88f0f379b6067e37",
        "0ac1493ca1905853b0bba03e",
        "c206b8d9b9f0f37644430b490eeaa314",
        "c1000000010008f067a5502a4262b50040750001",
        SERVER_FRAMES,
        SERVER_INITIAL,
    ];
    const NUMBER_AT: usize = 18;
    let mut cores = Cores::default();
    for (vector, number, payload_len) in [(client, 2, 1162), (server, 1, 99)] {
        let [key, mut nonce, header_key, header, mut frames, mut packet] = vector.map(hex);
        let mask = cores.mask(&header_key, &packet[NUMBER_AT + 4..][..16]);
        packet[0] ^= mask[0] & 0x0f;
        (0..=usize::from(packet[0] & 3)).for_each(|i| packet[NUMBER_AT + i] ^= mask[1 + i]);
        let sealed = packet.strip_prefix(&header[..]).expect("the RFC's header");
        assert_eq!(cores.open(&key, &nonce, &header, sealed), None);
        nonce[11] ^= number;
        frames.resize(payload_len, 0);
        assert_eq!(cores.open(&key, &nonce, &header, sealed), Some(frames));
    }
}

#[test]
fn a_vreverso_packet_through_the_whole_engine() {
    let Bench {
        mut board, flow, ..
    } = Bench::new(4, true, false);
    let flow = Flow {
        id: hex("d1d2d3d4"),
        header_key: hex("0e5f49a9b9f1a5d81ae752524e7d6807").try_into().unwrap(),
        keys: PacketKeys {
            generation: 0,
            keys: [
                hex("924edab0f23acc302f67ebab959e97e5").try_into().unwrap(),
                [0; 16],
            ],
            ivs: [hex("b5a994a325d611a996d7df60").try_into().unwrap(), [0; 12]],
        },
        ..flow
    };
    flow.install(&mut board);
    let packet =
        "50d1d2d3d4f0c098bb337817c7b71c983c416c7710a8f3b2d4b1597d5f08c7f5616672096626875935cef36b";
    let datagram = Datagram::new(flow.path.remote, flow.path.local, hex(packet));
    let opened = outcome(&mut board, wrap(&datagram)).unwrap();
    assert_eq!((opened.number, opened.header_len), (0x1234, 10));
    assert_eq!(
        opened.packet,
        hex("41d1d2d3d4123444117068656c6c6f0015000445c2103c1c00001c08")
    );
}
