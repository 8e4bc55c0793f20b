"""The same optimisation step in other renderers, through their public interfaces.

Each function takes a `Work` and returns one that gives a (views, ...) image with four channels:
vertex colours and coverage.
"""

import importlib
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Work:
    faces: Tensor
    intrinsics: Tensor
    poses: Tensor
    """(views, 4, 4): camera from world, in OpenCV's axes."""
    side: int
    uvs: Tensor | None = None
    uv_faces: Tensor | None = None
    """With these, the colours come from a texture and not from the vertices."""

    @property
    def projections(self):
        return self.intrinsics @ self.poses[:, :3]


def drtk(work):
    library = importlib.import_module("drtk")
    faces, matrices, views = work.faces.int(), work.projections, len(work.poses)

    def image(vertices, colors):
        seen = vertices @ matrices[:, :, :3].mT + matrices[:, None, :, 3]
        pixels = torch.cat([seen[..., :2] / seen[..., 2:], seen[..., 2:]], dim=-1)
        index = library.rasterize(pixels, faces, work.side, work.side)
        weights = library.render(pixels, faces, index)[1]
        values = torch.nn.functional.pad(colors, (0, 1), value=1.0).expand(views, -1, -1)
        shaded = library.interpolate(values, faces, index, weights) * (index != -1)[:, None]
        return library.edge_grad_estimator(pixels, faces, weights, shaded, index)

    return image


def nvdiffrast(work):
    library = importlib.import_module("nvdiffrast.torch")
    context, faces, side = library.RasterizeCudaContext(), work.faces.int(), work.side
    # From homogeneous pixels to clip space, with depths from 1 to 5 and row 0 on top.
    clip = [[2 / side, 0, 1 / side - 1], [0, 2 / side, 1 / side - 1], [0, 0, 1.5], [0, 0, 1]]
    matrices = work.poses.new_tensor(clip) @ work.projections
    matrices[:, 2, 3] -= 2.5
    topology = library.antialias_construct_topology_hash(faces)

    def image(vertices, albedo):
        points = (vertices @ matrices[:, :, :3].mT + matrices[:, None, :, 3]).contiguous()
        found, slopes = library.rasterize(context, points, faces, [side, side])
        if work.uvs is None:
            values = torch.nn.functional.pad(albedo, (0, 1), value=1.0)
            shaded = library.interpolate(values[None], found, faces)[0]
        else:
            flipped = torch.stack([work.uvs[:, 0], 1 - work.uvs[:, 1]], dim=1)[None]
            uvs, steps = library.interpolate(flipped, found, work.uv_faces.int(), slopes, "all")
            colors = library.texture(albedo[None], uvs, steps, filter_mode="linear-mipmap-linear")
            shaded = torch.nn.functional.pad(colors, (0, 1), value=1.0) * (found[..., 3:] > 0)
        if not vertices.requires_grad:
            return shaded
        # Its antialiasing carries the gradient. The value stays that of one sample a pixel.
        smooth = library.antialias(shaded, found, points, faces, topology)
        return shaded.detach() + (smooth - smooth.detach())

    return image


def mitsuba(work):
    """Emitting vertex colours, under the integrator that has silhouette gradients."""
    mi, dr = importlib.import_module("mitsuba"), importlib.import_module("drjit")
    mi.set_variant("cuda_ad_rgb" if work.faces.is_cuda else "llvm_ad_rgb")
    count = int(work.faces.max()) + 1
    light = {"type": "area", "radiance": {"type": "mesh_attribute", "name": "vertex_color"}}
    options = mi.Properties()
    options["emitter"] = mi.load_dict(light)
    mesh = mi.Mesh("mesh", count, len(work.faces), props=options)
    mesh.add_attribute("vertex_color", 3, [0.0] * (3 * count))
    buffers = mi.traverse(mesh)
    buffers["faces"] = mi.UInt32(work.faces.int().flatten().cpu().numpy().astype("uint32"))
    buffers["vertex_positions"] = mi.Float(torch.rand(3 * count).numpy())
    buffers.update()
    film = {"type": "hdrfilm", "width": work.side, "height": work.side, "pixel_format": "rgb"}
    film |= {"rfilter": {"type": "box"}, "sample_border": True}
    fov = float(2 * torch.atan(work.side / 2 / work.intrinsics[0, 0, 0]).rad2deg())
    turned = work.poses.inverse().cpu() * torch.tensor([-1, -1, 1, 1])
    sensors = [
        mi.load_dict(
            {"type": "perspective", "fov": fov, "to_world": mi.ScalarTransform4f(m), "film": film}
        )
        for m in turned.tolist()
    ]
    integrator = {"type": "direct_projective", "sppc": 1, "sppp": 1, "sppi": 0}
    scene = mi.load_dict({"type": "scene", "integrator": integrator, "mesh": mesh})
    parameters = mi.traverse(scene)

    @dr.wrap(source="torch", target="drjit")
    def traced(vertices, colors):
        parameters["mesh.vertex_positions"] = vertices.array
        parameters["mesh.vertex_color"] = colors.array
        parameters.update()
        return [mi.render(scene, parameters, sensor=sensor, spp=1) for sensor in sensors]

    def image(vertices, colors):
        # This integrator's alpha is 1 everywhere. No colour is black, so they give the coverage.
        shaded = torch.stack(traced(vertices, colors))
        return torch.cat([shaded, (shaded.sum(-1, keepdim=True) > 0).float()], dim=-1)

    return image


PEERS = {"DRTK": drtk, "nvdiffrast": nvdiffrast, "Mitsuba": mitsuba}
