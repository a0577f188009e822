import logging

import numpy as np
import pytest
from support import oracle

from v2x_fl.data_tools.importers.clouds import CloudReader
from v2x_fl.errors import UserError

# Few distinct values, so that LZF finds repeats both near and far.
POINTS = np.random.default_rng(0).integers(0, 40, (3000, 4)).astype("f4") / 4
POINTS[1000:2000] = POINTS[0]


def read(path, content=None):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return CloudReader().read(path)


def pcd(fields, sizes, types, points, data, extra=""):
    return f"FIELDS {fields}\nSIZE {sizes}\nTYPE {types}\n{extra}POINTS {points}\nDATA {data}\n"


@pytest.mark.parametrize("coloured", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.pcd", {"write_ascii": True}),
        ("a.pcd", {}),
        ("a.pcd", {"compressed": True}),
        ("a.ply", {"write_ascii": True}),
        ("a.ply", {}),
    ],
)
def test_what_open3d_writes_is_read_and_refused_once_cut(name, options, coloured, tmp_path):
    o3d, path, expected = oracle("open3d"), tmp_path / name, POINTS.copy()
    if coloured:
        expected[:, 3] *= 24 / 255
        cloud = o3d.geometry.PointCloud(o3d.utility.Vector3dVector(POINTS[:, :3]))
        cloud.colors = o3d.utility.Vector3dVector(expected[:, 3:] * [1, 0.5, 0.2])
        o3d.io.write_point_cloud(str(path), cloud, **options)
    else:
        cloud = o3d.t.geometry.PointCloud(POINTS[:, :3].copy())
        cloud.point.intensity = POINTS[:, 3:].copy()
        o3d.t.io.write_point_cloud(str(path), cloud, **options)
    np.testing.assert_allclose(read(path), expected, atol=1e-6)
    whole = path.read_bytes()
    for kept in (0, 20, len(whole) // 2, len(whole) - 40):
        with pytest.raises(UserError, match="cut off"):
            read(path, whole[:kept])


def test_an_organised_cloud_with_padding_loses_only_its_missed_returns(tmp_path, caplog):
    rows = np.zeros(6, "<f8, <f8, <f8, 3u1, <u2, <u2, u1")
    rows["f0"], rows["f1"], rows["f2"] = [1, np.nan, 3, 4, np.nan, 6], 2, -1
    rows["f4"], rows["f5"] = 9, [10, 0, 300, 4000, 0, 60000]
    header = (
        "# .PCD v0.7\r\nFIELDS x y z _ ring Reflectivity _\r\nSIZE 8 8 8 1 2 2 1\r\n"
        "TYPE F F F U U U U\r\nCOUNT 1 1 1 3 1 1 1\r\nWIDTH 3\r\nHEIGHT 2\r\nDATA binary\r\n"
    )
    (path := tmp_path / "a.PCD").write_bytes(header.encode() + rows.tobytes() + bytes(4096))
    reader = CloudReader()
    assert reader.read(path).tolist() == [
        [x, 2, -1, intensity] for x, intensity in ((1, 10), (3, 300), (4, 4000), (6, 60000))
    ]
    with caplog.at_level(logging.INFO, "v2x_fl"):
        reader.report()
    for told in ("`reflectivity`", "left out: ring.", "NaN or infinite: 2."):
        assert told in caplog.text


def test_lzf_by_hand_and_its_damage(tmp_path):
    one = np.float32(1).tobytes()
    header = pcd("x y z", "4 4 4", "F F F", 2, "binary_compressed").encode()

    def compressed(stream):
        return header + np.array([len(stream), 24], "<u4").tobytes() + stream

    # Four literal bytes, then 7 + 11 + 2 = 20 more from four back.
    stream = b"\x03" + one + b"\xe0\x0b\x03"
    assert read(tmp_path / "a.pcd", compressed(stream)).tolist() == [[1, 1, 1, 0]] * 2
    for damaged in (stream[:-1], stream[:-1] + b"\x09", stream[:-2] + b"\xff\x03", b"\x1f" + one):
        with pytest.raises(UserError, match="cut off"):
            read(tmp_path / "a.pcd", compressed(damaged))


def test_a_big_endian_ply_of_carla_s_field_names(tmp_path):
    header = "ply\nformat binary_big_endian 1.0\ncomment x\nelement vertex 3000\n"
    header += "".join(f"property float32 {name}\n" for name in "xyzI")
    header += "element face 1\nproperty list uchar int vertex_indices\nend_header\n"
    content = header.encode() + POINTS.astype(">f4").tobytes() + bytes(13)
    np.testing.assert_array_equal(read(tmp_path / "a.ply", content), POINTS)


def test_a_colour_packed_as_an_integer_keeps_its_red(tmp_path):
    text = pcd("x y z rgba", "4 4 4 4", "F F F U", 2, "ascii") + f"1 2 3 {0xFF33FFFF}\nnan 0 0 0\n"
    np.testing.assert_allclose(read(tmp_path / "a.pcd", text), [[1, 2, 3, 0.2]])


@pytest.mark.parametrize("dtype", ["f2", "<f4", ">f8"])
@pytest.mark.parametrize("width", [3, 4, 6])
def test_npy_of_any_float_and_width(dtype, width, tmp_path):
    table = np.asfortranarray(np.hstack([POINTS, POINTS])[:, :width].astype(dtype))
    np.save(tmp_path / "a.npy", table)
    np.testing.assert_array_equal(read(tmp_path / "a.npy"), POINTS * [1, 1, 1, width > 3])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pcd("x y z", "4 4 4", "F F F", 10**9, "binary"), "limit"),
        (pcd("x y z", "4 4", "F F F", 1, "binary"), "faulty header"),
        (pcd("x y z", "4 4 4", "F F F", 1, "zip"), "DATA zip"),
        (pcd("x y z", "4 4 4", "F F F", 1, "ascii") + "1 2 3\n4 5 6\n", "2 rows, but POINTS 1"),
        (pcd("x y z", "4 4 4", "F F F", 1, "ascii") + "1,5 2 3\n", "1,5"),
        (pcd("a b c", "4 4 4", "F F F", 1, "ascii") + "1 2 3\n", "fields x, y, z"),
        (POINTS.T, "shape"),
        (POINTS.astype(complex), "real numbers"),
        (np.array([{"points": 1}]), "no array of numbers"),
    ],
)
def test_a_faulty_scan_is_named_with_its_cause(content, cause, tmp_path):
    if isinstance(content, str):
        (path := tmp_path / "a.pcd").write_text(content)
    else:
        np.save(path := tmp_path / "a.npy", content)
    with pytest.raises(UserError, match=f"{path.name}.*{cause}"):
        read(path)
